/** Patroni's and HAProxy's timing settings under their own names. Durations are seconds. */
export interface Settings {
  readonly ttl: number
  readonly loop_wait: number
  readonly retry_timeout: number
  readonly primary_start_timeout: number
  readonly inter: number
  readonly fastinter: number
  readonly downinter: number
  readonly rise: number
  readonly fall: number
}

export type SettingName = keyof Settings

export const PATRONI_SETTINGS = ['ttl', 'loop_wait', 'retry_timeout', 'primary_start_timeout'] as const
export const HAPROXY_SETTINGS = ['inter', 'fastinter', 'downinter', 'rise', 'fall'] as const
export const SETTING_NAMES: readonly SettingName[] = [...PATRONI_SETTINGS, ...HAPROXY_SETTINGS]

/** Seconds. */
export interface Range {
  readonly best: number
  readonly average: number
  readonly worst: number
}

export const PROFILE_NAMES = ['fast', 'norm', 'safe', 'wide'] as const
export type ProfileName = (typeof PROFILE_NAMES)[number]

export interface Profile {
  readonly suits: string
  readonly settings: Settings
  /** The budget for winning the leader lock, which grows with the distance between nodes. */
  readonly lock: Range
}

type Row = [
  ttl: number,
  loop: number,
  retry: number,
  start: number,
  inter: number,
  fast: number,
  rise: number,
  fall: number,
]

function profile(suits: string, row: Row, [best, average, worst]: [number, number, number]): Profile {
  const [ttl, loop_wait, retry_timeout, primary_start_timeout, inter, fastinter, rise, fall] = row
  return {
    suits,
    settings: { ttl, loop_wait, retry_timeout, primary_start_timeout, inter, fastinter, downinter: inter, rise, fall },
    lock: { best, average, worst },
  }
}

export const PROFILES: Readonly<Record<ProfileName, Profile>> = {
  fast: profile('one site', [20, 5, 5, 15, 1, 0.5, 2, 2], [0.1, 0.3, 0.5]),
  norm: profile('most clusters', [30, 5, 10, 25, 2, 1, 2, 3], [0.1, 0.3, 0.5]),
  safe: profile('a jittery network', [60, 10, 20, 45, 3, 1, 2, 3], [0.2, 0.5, 1]),
  wide: profile('several sites', [120, 30, 30, 95, 5, 2, 3, 5], [0.5, 1, 2]),
}

export function isProfileName(name: unknown): name is ProfileName {
  return PROFILE_NAMES.includes(name as ProfileName)
}

/** Settings that name no profile get the lock budget of the widest profile whose ttl they reach. */
export function lockBudget(settings: Settings, named?: ProfileName): Range {
  const reached = PROFILE_NAMES.findLast((name) => PROFILES[name].settings.ttl <= settings.ttl)
  return PROFILES[named ?? reached ?? 'fast'].lock
}
