import { within } from '../../lab/wait.js'

const TICK = 10
/** After the last call was made, those still open get this long. */
const PATIENCE = 5000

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
  /** The sum over all queries, their wait for a connection included. */
  queryTime: number
}

/** Calls at a steady rate, whether or not earlier ones have ended, and counts the queries that they cause. */
export class Traffic {
  readonly queryTimes: number[] = []
  readonly #open = new Set<Promise<void>>()
  #tally = newTally()
  #running = 0
  #timer: NodeJS.Timeout | undefined

  start(perSecond: number, call: (serial: number) => Promise<unknown>): void {
    const began = performance.now()
    let sent = 0
    this.#timer = setInterval(() => {
      while (sent < ((performance.now() - began) * perSecond) / 1000) this.#watch(call(sent++))
    }, TICK)
  }

  nextPhase(): Tally {
    this.#tally = newTally()
    return this.#tally
  }

  async query<T>(send: () => Promise<T>): Promise<T> {
    const tally = this.#tally
    const began = performance.now()
    this.queryTimes.push(began)
    tally.queries++
    tally.mostQueriesAtOnce = Math.max(tally.mostQueriesAtOnce, ++this.#running)
    try {
      return await send()
    } finally {
      this.#running--
      tally.queryTime += performance.now() - began
    }
  }

  async stop(): Promise<void> {
    clearInterval(this.#timer)
    await within(PATIENCE, Promise.all(this.#open))
  }

  #watch(call: Promise<unknown>): void {
    const tally = this.#tally
    const began = performance.now()
    tally.calls++
    tally.hung++
    const watched = call
      .catch(() => tally.errors++)
      .then(() => {
        tally.hung--
        tally.slowestCall = Math.max(tally.slowestCall, performance.now() - began)
        this.#open.delete(watched)
      })
    this.#open.add(watched)
  }
}

function newTally(): Tally {
  return { calls: 0, errors: 0, hung: 0, slowestCall: 0, queries: 0, mostQueriesAtOnce: 0, queryTime: 0 }
}
