import { deadlineFor } from './model.js'
import { isProfileName, PROFILES } from './profiles.js'

export { PROFILE_NAMES } from './profiles.js'

/** The `failover.deadline`, in milliseconds, that outlasts a profile's worst case; undefined for any other name. */
export function profileDeadline(name: string): number | undefined {
  return isProfileName(name) ? deadlineFor(PROFILES[name].settings, name) * 1000 : undefined
}
