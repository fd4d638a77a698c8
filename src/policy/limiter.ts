import { onAbort } from './abort.js'
import { type Duration, formatDuration, LONGEST_TIMER, parseDuration } from './duration.js'
import { RidethroughError } from './errors.js'
import { invoke } from './invoke.js'
import { LinkedQueue } from './linked-queue.js'
import { checkCount, checkKeys, checkNumber } from './options.js'
import { TokenBucket } from './token-bucket.js'

export interface LimiterOptions {
  /** Calls running at once. Default no limit. */
  readonly concurrency?: number
  /** Calls started each second, evenly spaced. Default no limit. */
  readonly perSecond?: number
  /** Calls that may start together after a lull. Default a twentieth of `perSecond`, and at least 1. */
  readonly burst?: number
  /** Calls waiting. One more is refused at once. Default 10,000. */
  readonly maxQueue?: number
  /** How long a call may wait before it is refused. Default no limit. */
  readonly maxWait?: Duration
}

/** `degraded` comes only from the cache, for a non-core key. */
export type OverloadReason = 'queue-full' | 'wait-expired' | 'degraded'

/** The limiter refused a call. The call was not made. */
export class OverloadedError extends RidethroughError {
  readonly reason: OverloadReason

  constructor(reason: OverloadReason, detail: string) {
    super('RT_OVERLOADED', `overloaded: ${detail}. The call was not made.`)
    this.reason = reason
  }
}

interface Waiter {
  readonly since: number
  readonly signal: AbortSignal | undefined
  readonly resolve: () => void
  readonly reject: (error: unknown) => void
  unwatch: (() => void) | undefined
}

export class Limiter {
  readonly #queue = new LinkedQueue<Waiter>()
  #options: LimiterOptions = {}
  #concurrency = Infinity
  #maxQueue = 0
  #maxWait = Infinity
  #bucket: TokenBucket | undefined
  #active = 0
  // One timer serves the whole queue: its head is the first both to start and to expire.
  #timer: NodeJS.Timeout | undefined
  #timerAt = Infinity

  constructor(options: LimiterOptions = {}) {
    this.configure(options)
  }

  get active(): number {
    return this.#active
  }

  get queued(): number {
    return this.#queue.size
  }

  /** Changes the limits given and keeps the rest. Running calls finish, and a lower `maxQueue` evicts nobody. */
  configure(changes: LimiterOptions): void {
    checkKeys('limiter', changes, ['concurrency', 'perSecond', 'burst', 'maxQueue', 'maxWait'])
    const options = { ...this.#options, ...changes }
    const concurrency = checkCount('limiter.concurrency', options.concurrency ?? Infinity)
    const perSecond = checkNumber('limiter.perSecond', options.perSecond ?? Infinity, 1e-6)
    const burst = checkNumber('limiter.burst', options.burst ?? Math.max(1, perSecond / 20), 1)
    const maxQueue = checkCount('limiter.maxQueue', options.maxQueue ?? 10_000, 0)
    const maxWait = parseDuration('limiter.maxWait', options.maxWait ?? Infinity)

    this.#options = options
    this.#concurrency = concurrency
    this.#maxQueue = maxQueue
    this.#maxWait = maxWait
    if (perSecond === Infinity) this.#bucket = undefined
    else if (this.#bucket) this.#bucket.resize(perSecond, burst)
    else this.#bucket = new TokenBucket(perSecond, burst)
    this.#advance()
  }

  /** Calls start in the order they came. The signal cancels the wait, not a call that has started. */
  run<T>(fn: () => T | PromiseLike<T>, options?: { readonly signal?: AbortSignal }): Promise<T> {
    const signal = options?.signal
    if (!signal?.aborted && this.tryAcquire()) return this.#start(fn)
    // Chained here, so that `fn` runs in its caller's async context and not in that of the call before it.
    return this.acquire(signal).then(() => this.#start(fn))
  }

  /** Takes a slot if one is free and nobody waits. Give it back with `release`. */
  tryAcquire(): boolean {
    return this.#queue.size === 0 && this.#take()
  }

  /** Waits for a slot. Give it back with `release`. */
  acquire(signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted()
      if (this.tryAcquire()) return resolve()
      if (this.#queue.size >= this.#maxQueue) throw this.#overloaded('queue-full', 'the queue is at maxQueue')
      const waiter: Waiter = { since: performance.now(), signal, resolve, reject, unwatch: undefined }
      waiter.unwatch =
        signal &&
        onAbort(signal, () => {
          this.#queue.remove(entry)
          reject(signal.reason)
          this.#schedule()
        })
      const entry = this.#queue.push(waiter)
      if (this.#queue.size === 1) this.#schedule()
    })
  }

  release(): void {
    if (this.#active > 0) this.#active--
    if (this.#queue.size > 0) this.#advance()
  }

  #take(): boolean {
    if (this.#active >= this.#concurrency || (this.#bucket && !this.#bucket.take())) return false
    this.#active++
    return true
  }

  #start<T>(fn: () => T | PromiseLike<T>): Promise<T> {
    return invoke(fn).then(this.#releaseAndReturn, this.#releaseAndThrow)
  }

  readonly #releaseAndReturn = <T>(value: T): T => {
    this.release()
    return value
  }

  readonly #releaseAndThrow = (error: unknown): never => {
    this.release()
    throw error
  }

  #advance(): void {
    const expiredBefore = this.#maxWait === Infinity ? -Infinity : performance.now() - this.#maxWait
    for (let head = this.#queue.first; head; head = this.#queue.first) {
      const waiter = head.value
      if (waiter.signal?.aborted) waiter.reject(waiter.signal.reason)
      else if (this.#take()) waiter.resolve()
      else if (waiter.since > expiredBefore) break
      else waiter.reject(this.#overloaded('wait-expired', `no turn within maxWait, ${formatDuration(this.#maxWait)}`))
      this.#queue.remove(head)
      waiter.unwatch?.()
    }
    this.#schedule()
  }

  #schedule(): void {
    const head = this.#queue.first?.value
    let at = head ? head.since + this.#maxWait : Infinity
    if (head && this.#bucket && this.#active < this.#concurrency) {
      at = Math.min(at, performance.now() + this.#bucket.wait())
    }
    // A timer that fires too early only looks again, which is cheaper than moving it for every call.
    if (at !== Infinity && at >= this.#timerAt) return
    clearTimeout(this.#timer)
    this.#timerAt = at
    if (at === Infinity) return
    this.#timer = setTimeout(this.#wake, Math.min(LONGEST_TIMER, Math.max(0, Math.ceil(at - performance.now()))))
  }

  readonly #wake = (): void => {
    this.#timerAt = Infinity
    this.#advance()
  }

  #overloaded(reason: OverloadReason, problem: string): OverloadedError {
    return new OverloadedError(reason, `${problem} (${this.#active} running, ${this.#queue.size} waiting)`)
  }
}
