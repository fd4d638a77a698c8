import type { Sample } from '../../drill/series.js'
import type { Report, Section } from '../report/report.js'
import { timeline } from '../report/timeline.js'
import type { Tally } from './cache-traffic.js'

export const SIDES = ['unprotected', 'ridethrough'] as const

export interface Outcome extends Tally {
  /** The most queries in any one second. */
  readonly busiestSecond: number
  readonly stale: number
}

export interface Phase extends Readonly<Record<(typeof SIDES)[number], Outcome>> {
  readonly fault: string
  /** Milliseconds since the traffic began. */
  readonly at: number
}

/** What `--json` prints. */
export interface CacheDemoResult {
  readonly callsPerSecond: number
  readonly keys: number
  readonly queryTime: number
  readonly origin: { readonly concurrency: number; readonly perSecond: number }
  readonly clean: boolean
  readonly phases: readonly Phase[]
  /** `perSecond` counts queries, and the latencies are those of calls. */
  readonly series: Readonly<Record<(typeof SIDES)[number], readonly Sample[]>>
}

function phaseSection(phase: Phase): Section {
  const rows = SIDES.map((side) => {
    const { queries, busiestSecond, mostQueriesAtOnce, errors, hung, stale, slowestCall } = phase[side]
    const counts = [queries, busiestSecond, mostQueriesAtOnce, errors, hung, stale]
    return [side, ...counts.map(String), `${Math.round(slowestCall)} ms`]
  })
  return {
    heading: `When ${phase.fault}`,
    table: [['', 'queries', 'peak/s', 'at once', 'errors', 'hung', 'stale', 'slowest call'], ...rows],
  }
}

export function cacheReport({
  callsPerSecond,
  keys,
  queryTime,
  origin,
  clean,
  phases,
  series,
}: CacheDemoResult): Report {
  const overTime = timeline(
    SIDES.map((name) => ({ name, series: series[name] })),
    phases.map(({ at, fault }) => ({ at, event: fault })),
    { perSecond: 'queries a second', latency: 'slowest call, ms' },
  )
  const limits = `${origin.perSecond} queries a second and ${origin.concurrency} at once`
  return {
    title: `${callsPerSecond} reads a second over ${keys} keys for each cache, in front of PostgreSQL`,
    sections: [
      { timeline: overTime },
      ...phases.map(phaseSection),
      {
        lines: [
          `queries: sent to PostgreSQL, where each takes ${queryTime} ms. peak/s: the most in any one second.`,
          'at once: running or waiting for a connection. stale: answered with the last known value.',
          'unprotected is GET, query, SET with the defaults of ioredis. Both sides have the same query and pool size.',
        ],
      },
      {
        lines: [
          clean
            ? `ridethrough kept to ${limits}, and no call hung.`
            : `FAILED: ridethrough passed ${limits}, or a call hung.`,
        ],
      },
    ],
  }
}
