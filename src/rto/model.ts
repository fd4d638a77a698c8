import { lockBudget, type ProfileName, type Range, type Settings } from './profiles.js'

/** `passive` is a dead node: nobody gives up the leader key, so it has to expire. */
export const SCENARIOS = ['passive', 'crash', 'partition', 'switchover'] as const
export type Scenario = (typeof SCENARIOS)[number]

export type PhaseName = 'detect' | 'restart' | 'handover' | 'expire' | 'notice' | 'lock' | 'promote' | 'haproxy'

export interface ModelPhase extends Range {
  readonly name: PhaseName
  /** On its usual course the phase is a sum of independent delays, each spread evenly between two bounds. */
  readonly spreads?: readonly Spread[]
}

export type Spread = readonly [low: number, high: number]
export type Model = Readonly<Record<Scenario, readonly ModelPhase[]>>

function budgeted(name: PhaseName, best: number, average: number, worst: number): ModelPhase {
  return { name, best, average, worst }
}

/** Pigsty's published formulas. */
export function budgetModel(settings: Settings, profile?: ProfileName): Model {
  const { ttl, loop_wait, primary_start_timeout, inter, fastinter, rise } = settings
  const notice = budgeted('notice', 0, loop_wait / 2, loop_wait)
  const rising = (rise - 1) * fastinter
  const haproxy = budgeted('haproxy', rising, rising + inter / 2, rising + inter)
  const passive = [
    budgeted('expire', ttl - loop_wait, ttl - loop_wait / 2, ttl),
    notice,
    { name: 'lock', ...lockBudget(settings, profile) } as const,
    budgeted('promote', 0.5, 0.7, 1),
    budgeted('haproxy', rise * fastinter, rise * fastinter, rise * Math.max(inter, fastinter)),
  ]
  return {
    passive,
    crash: [
      budgeted('detect', 0, loop_wait / 2, loop_wait),
      budgeted('restart', 0, primary_start_timeout, primary_start_timeout),
      notice,
      budgeted('promote', 0.1, 1, 2),
      haproxy,
    ],
    partition: passive,
    switchover: [budgeted('handover', 0, 1, 2), budgeted('promote', 0, 0, 1), haproxy],
  }
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0)
}

/** `rare` widens the bounds to a course that the average and the percentiles leave out. */
function spread(name: PhaseName, spreads: readonly Spread[], rare: Partial<Range> = {}): ModelPhase {
  const low = sum(spreads.map(([bound]) => bound))
  const high = sum(spreads.map(([, bound]) => bound))
  return {
    name,
    best: Math.min(low, rare.best ?? low),
    average: (low + high) / 2,
    worst: Math.max(high, rare.worst ?? high),
    spreads,
  }
}

/** etcd sweeps for expired keys twice a second. */
const ETCD_SWEEP: Spread = [0, 0.5]
/** Replicas watch the key, so they race for the lock at once rather than at their next loop. */
const LOCK: Spread = [0.03, 0.15]
const PROMOTION: Spread = [0.05, 0.3]
/** Before it takes the lock a replica asks the old leader, and waits this long for a silent one. Fixed in Patroni. */
const REST_TIMEOUT = 2
const RESTART_IN_PLACE: Spread = [0.4, 2]
const CLEAN_SHUTDOWN: Spread = [0.5, 2.5]
/** A crash that one loop just misses was seen this much later than `loop_wait` allows. */
const LATE_LOOP = 1.5

/** What Patroni, etcd and HAProxy were measured to do; docs/drill.md has the runs. */
export function expectedModel(settings: Settings): Model {
  const { ttl, loop_wait, primary_start_timeout, fastinter, downinter, rise } = settings
  const rising = (rise - 1) * fastinter
  const expire = spread('expire', [[ttl - loop_wait, ttl], ETCD_SWEEP])
  const lock = spread('lock', [LOCK])
  const promote = spread('promote', [PROMOTION])
  // Its checks pass once the lock is won, so they can overlap the promotion.
  const haproxy = spread('haproxy', [[rising, rising + downinter]], { best: Math.max(0, rising - promote.worst) })
  return {
    passive: [expire, lock, promote, haproxy],
    crash: [
      spread('detect', [[0, loop_wait]], { worst: loop_wait + LATE_LOOP }),
      // When recovery hangs, Patroni gives up at its first loop after the timeout, and a replica takes over.
      spread('restart', [RESTART_IN_PLACE], { worst: primary_start_timeout + loop_wait + 1 }),
      // `/primary` means "holds the lock", so a node that restarts in place is never marked down. 0 allows no restart.
      primary_start_timeout === 0 ? haproxy : spread('haproxy', [], { worst: haproxy.worst }),
    ],
    // A leader that lost only etcd still answers the replicas, and saves them the timeout.
    partition: [expire, spread('lock', [[REST_TIMEOUT, REST_TIMEOUT], LOCK], lock), promote, haproxy],
    switchover: [spread('handover', [CLEAN_SHUTDOWN]), lock, promote, haproxy],
  }
}

/** Drops the last bits of a floating-point sum, so that 28.5 is not 28.499999999999996. */
export function tidy(seconds: number): number {
  return Number(seconds.toFixed(9))
}

export function total(phases: readonly Range[]): Range {
  const add = (key: keyof Range): number => tidy(sum(phases.map((phase) => phase[key])))
  return { best: add('best'), average: add('average'), worst: add('worst') }
}

/** The longest outage that either model allows in any scenario. */
export function worstCase(settings: Settings, profile?: ProfileName): number {
  const models = [budgetModel(settings, profile), expectedModel(settings)]
  return Math.max(...models.flatMap((model) => SCENARIOS.map((scenario) => total(model[scenario]).worst)))
}

/** Seconds: the worst case plus a tenth, rounded up to a multiple of five. */
export function deadlineFor(settings: Settings, profile?: ProfileName): number {
  return Math.ceil(tidy((worstCase(settings, profile) * 1.1) / 5)) * 5
}
