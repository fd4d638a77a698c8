import type { Order } from './workload.js'

/** Times are in milliseconds, all on one clock. */
export type TimedCall = Pick<Order, 'startedAt' | 'endedAt' | 'outcome'>

interface CallLog {
  readonly orders: Iterable<TimedCall>
  readonly startedAt: number
  readonly endedAt: number
}

/** The orders that ended in one step of time. Latencies are in milliseconds, and null if none was acknowledged. */
export interface Sample {
  /** The step's start, in milliseconds since the workload's. */
  readonly at: number
  readonly perSecond: number
  readonly errors: number
  readonly medianLatency: number | null
  readonly worstLatency: number | null
}

const SHORTEST_STEP = 100
const MAX_SAMPLES = 600

/** The upper one of an even count, so that it is always a value that was measured. */
export function median(values: readonly number[]): number | undefined {
  return values.toSorted((a, b) => a - b)[values.length >> 1]
}

/** Throughput and latency over time. The step grows with the run, so that a long one is no larger. */
export function timeSeries({ orders, startedAt, endedAt }: CallLog, shortestStep: number = SHORTEST_STEP): Sample[] {
  const duration = Math.max(1, endedAt - startedAt)
  const step = shortestStep * Math.ceil(duration / shortestStep / MAX_SAMPLES)
  const steps = Array.from({ length: Math.ceil(duration / step) }, () => ({ latencies: [] as number[], errors: 0 }))
  for (const order of orders) {
    if (order.endedAt === undefined) continue
    const bucket = steps[Math.min(steps.length - 1, Math.floor((order.endedAt - startedAt) / step))]
    if (order.outcome === 'acknowledged') bucket?.latencies.push(order.endedAt - order.startedAt)
    else if (bucket) bucket.errors++
  }
  return steps.map(({ latencies, errors }, index) => ({
    at: index * step,
    perSecond: (latencies.length * 1000) / Math.min(step, duration - index * step),
    errors,
    medianLatency: median(latencies) ?? null,
    worstLatency: latencies.length > 0 ? latencies.reduce((a, b) => Math.max(a, b)) : null,
  }))
}
