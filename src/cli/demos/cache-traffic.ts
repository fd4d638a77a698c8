import { type Sample, type TimedCall, timeSeries } from '../../drill/series.js'
import { within } from '../../lab/wait.js'

const TICK = 10
/** Calls that are due for longer are skipped, or a starved process would spend ever longer catching up. */
const MOST_OVERDUE = 100
/** After the last call was made, those still open get this long. */
const PATIENCE = 5000
/** Over a shorter step, a permitted burst would look like a rate past the limit. */
const SERIES_STEP = 500

/** What happened to the calls and queries that began in one phase. Times are in milliseconds. */
export interface Tally {
  calls: number
  errors: number
  /** Still unanswered at the end. */
  hung: number
  slowestCall: number
  queries: number
  /** Sent to the pool and not yet answered. */
  mostQueriesAtOnce: number
}

/** Calls at a steady rate, whether or not earlier calls have ended, until the timer is cleared. */
export function callSteadily(perSecond: number, call: () => void): NodeJS.Timeout {
  let dueAt = performance.now()
  return setInterval(() => {
    const now = performance.now()
    for (dueAt = Math.max(dueAt, now - MOST_OVERDUE); dueAt < now; dueAt += 1000 / perSecond) call()
  }, TICK)
}

/** Makes steady calls, and counts the queries that they cause. */
export class Traffic {
  readonly queryTimes: number[] = []
  readonly #answered: TimedCall[] = []
  readonly #open = new Set<Promise<void>>()
  #tally = newTally()
  #running = 0
  #timer: NodeJS.Timeout | undefined

  start(perSecond: number, call: () => Promise<unknown>): void {
    this.#timer = callSteadily(perSecond, () => this.#watch(call()))
  }

  nextPhase(): Tally {
    this.#tally = newTally()
    return this.#tally
  }

  async query<T>(send: () => Promise<T>): Promise<T> {
    const tally = this.#tally
    this.queryTimes.push(performance.now())
    tally.queries++
    tally.mostQueriesAtOnce = Math.max(tally.mostQueriesAtOnce, ++this.#running)
    try {
      return await send()
    } finally {
      this.#running--
    }
  }

  async stop(): Promise<void> {
    clearInterval(this.#timer)
    await within(PATIENCE, Promise.all(this.#open))
  }

  /** Queries sent a second, beside the latency of the calls. */
  series(startedAt: number, endedAt: number): Sample[] {
    const sent = this.queryTimes
      .filter((time) => time >= startedAt)
      .map((time) => ({ startedAt: time, endedAt: time, outcome: 'acknowledged' as const }))
    const queries = timeSeries({ orders: sent, startedAt, endedAt }, SERIES_STEP)
    const calls = timeSeries({ orders: this.#answered, startedAt, endedAt }, SERIES_STEP)
    return calls.map((sample, step) => ({ ...sample, perSecond: queries[step]?.perSecond ?? 0 }))
  }

  #watch(call: Promise<unknown>): void {
    const tally = this.#tally
    const began = performance.now()
    tally.calls++
    tally.hung++
    const watched = call
      .then(
        () => 'acknowledged' as const,
        () => 'failed' as const,
      )
      .then((outcome) => {
        const endedAt = performance.now()
        this.#answered.push({ startedAt: began, endedAt, outcome })
        if (outcome === 'failed') tally.errors++
        tally.hung--
        tally.slowestCall = Math.max(tally.slowestCall, endedAt - began)
        this.#open.delete(watched)
      })
    this.#open.add(watched)
  }
}

function newTally(): Tally {
  return { calls: 0, errors: 0, hung: 0, slowestCall: 0, queries: 0, mostQueriesAtOnce: 0 }
}
