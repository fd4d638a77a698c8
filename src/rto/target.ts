import { worstCase } from './model.js'
import { type ProfileName, SETTING_NAMES, type Settings } from './profiles.js'
import { type Effective, PATRONI_MINIMUMS } from './settings.js'

/** The trouble that a cluster rides out without a needless failover, in seconds. */
export interface Tolerance {
  /** etcd is out of reach: the leader steps down after `retry_timeout`. */
  readonly dcsOutage: number
  /** Patroni itself stalls: the key can be `loop_wait` old already. */
  readonly leaderStall: number
  /** Health checks fail, from the first failure until HAProxy drops the primary. */
  readonly failedChecks: number
  /** PostgreSQL recovers from a crash, before it is abandoned. */
  readonly crashRecovery: number
}

export interface Proposal {
  readonly settings: Settings
  /** Only the settings that have to be written. */
  readonly changes: Partial<Settings>
  readonly worst: number
  readonly tolerance: { readonly before: Tolerance; readonly after: Tolerance }
}

export interface Verdict {
  readonly seconds: number
  readonly met: boolean
  /** The lowest worst case that any valid settings reach. */
  readonly floor: number
  /** Present when the target is missed and can be met. */
  readonly proposal?: Proposal
}

/** Caps on how often things are checked, gentlest first. Checking more often costs load, but no lease time. */
const PACES: readonly Partial<Settings>[] = [
  {},
  { loop_wait: 5, inter: 2, fastinter: 1, downinter: 2, rise: 2 },
  { loop_wait: 5, inter: 1, fastinter: 0.5, downinter: 1, rise: 2 },
  { loop_wait: 2, inter: 1, fastinter: 0.5, downinter: 1, rise: 2 },
  { loop_wait: 1, inter: 0.5, fastinter: 0.25, downinter: 0.5, rise: 2 },
  { loop_wait: 1, inter: 0.1, fastinter: 0.1, downinter: 0.1, rise: 1 },
  { loop_wait: 1, inter: 0.001, fastinter: 0.001, downinter: 0.001, rise: 1 },
]
/** Paces up to that of the `fast` profile are always acceptable; the others are a last resort. */
const ORDINARY_PACES = 3

function tolerance({ ttl, loop_wait, retry_timeout, primary_start_timeout, fastinter, fall }: Settings): Tolerance {
  return {
    dcsOutage: retry_timeout,
    leaderStall: ttl - loop_wait,
    failedChecks: (fall - 1) * fastinter,
    crashRecovery: primary_start_timeout,
  }
}

function capped(settings: Settings, caps: Partial<Settings>): Settings {
  const entries = SETTING_NAMES.map((name) => [name, Math.min(settings[name], caps[name] ?? Infinity)])
  return Object.fromEntries(entries)
}

/** The largest whole number from `low` to `high` that fits, given that all below it fit too. */
function largest(low: number, high: number, fits: (value: number) => boolean): number | undefined {
  if (low > high || !fits(low)) return undefined
  const middle = Math.ceil((low + high) / 2)
  return low === high ? low : (largest(middle, high, fits) ?? largest(low, middle - 1, fits))
}

/** Keeps as much of the lease and of the crash timeout as the target allows at this pace. */
function settle(paced: Settings, seconds: number, profile: ProfileName | undefined): Settings | undefined {
  const shortest = Math.max(PATRONI_MINIMUMS.ttl, paced.loop_wait + 2 * PATRONI_MINIMUMS.retry_timeout)
  const ttl = largest(
    shortest,
    paced.ttl,
    (ttl) => worstCase({ ...paced, ttl, primary_start_timeout: 0 }, profile) <= seconds,
  )
  if (ttl === undefined) return undefined
  const leased = capped(paced, { ttl, retry_timeout: Math.floor((ttl - paced.loop_wait) / 2) })
  const primary_start_timeout = largest(
    0,
    paced.primary_start_timeout,
    (timeout) => worstCase({ ...leased, primary_start_timeout: timeout }, profile) <= seconds,
  )
  return capped(leased, { primary_start_timeout })
}

export function judge({ settings, adjusted }: Effective, seconds: number, profile?: ProfileName): Verdict {
  const tightest = capped(settings, { ...PACES.at(-1), ttl: PATRONI_MINIMUMS.ttl, primary_start_timeout: 0 })
  const verdict = { seconds, met: worstCase(settings, profile) <= seconds, floor: worstCase(tightest, profile) }
  if (verdict.met) return verdict

  const candidates = PACES.map((pace) => settle(capped(settings, pace), seconds, profile))
  const ordinary = candidates.slice(0, ORDINARY_PACES).filter((candidate) => candidate !== undefined)
  // The sort is stable, so of those that ride out the longest loss of etcd the gentlest wins.
  const chosen = ordinary.sort((a, b) => b.retry_timeout - a.retry_timeout)[0] ?? candidates.find(Boolean)
  if (!chosen) return verdict
  // A value that Patroni replaces must be written down too, or it would be replaced differently under the new ones.
  const changed = SETTING_NAMES.filter((name) => chosen[name] !== settings[name] || adjusted.includes(name))
  const proposal = {
    settings: chosen,
    changes: Object.fromEntries(changed.map((name) => [name, chosen[name]])),
    worst: worstCase(chosen, profile),
    tolerance: { before: tolerance(settings), after: tolerance(chosen) },
  }
  return { ...verdict, proposal }
}
