import { checkSignal, onAbort } from './abort.js'
import { type Backoff, type BackoffOptions, toBackoff } from './backoff.js'
import { type Duration, parseTimeout } from './duration.js'
import { invoke } from './invoke.js'
import { checkCount, checkKeys, checkType, refuse } from './options.js'
import { RetryBudget } from './retry-budget.js'
import { sleep } from './sleep.js'

export interface RetryOptions {
  /** Calls in all, the first included. Default 3, or no limit when there is a `deadline`. */
  readonly attempts?: number
  /** No attempt starts later than this after the first, and `Attempt.signal` aborts then. Default none. */
  readonly deadline?: Duration
  readonly signal?: AbortSignal
  /** Whether an error is worth another attempt. Default: every error is. */
  readonly retryIf?: (error: unknown, attempt: number) => boolean | PromiseLike<boolean>
  readonly backoff?: Backoff | BackoffOptions
  readonly budget?: RetryBudget
  /** Called, and awaited, before each wait. If it throws, retrying ends with that error. */
  readonly onRetry?: (event: RetryEvent) => unknown
}

export interface RetryEvent {
  readonly error: unknown
  /** The attempt that failed. The first is 1. */
  readonly attempt: number
  /** Milliseconds until the next one. */
  readonly delay: number
}

export interface Attempt {
  /** The first is 1. */
  readonly attempt: number
  /** Aborts at the deadline or with the caller's signal. A running attempt is never abandoned, so pass this on. */
  readonly signal: AbortSignal
}

type Work<T> = (attempt: Attempt) => T | PromiseLike<T>

const DEFAULT_BACKOFF = toBackoff()

class RunningAttempt implements Attempt {
  readonly attempt: number
  readonly #endsAt: number
  readonly #outer: AbortSignal | undefined
  #signal: AbortSignal | undefined
  #timer: NodeJS.Timeout | undefined
  #unwatch: (() => void) | undefined
  #outcome: Promise<unknown> | undefined

  constructor(attempt: number, endsAt: number, outer: AbortSignal | undefined) {
    this.attempt = attempt
    this.#endsAt = endsAt
    this.#outer = outer
  }

  // Made on demand: an AbortController costs more than all the rest of a call.
  get signal(): AbortSignal {
    this.#signal ??= this.#makeSignal()
    return this.#signal
  }

  run<T>(fn: Work<T>): Promise<T> {
    const outcome = invoke(fn, this)
    this.#outcome = outcome
    if (this.#timer) this.#cleanUpAfterOutcome()
    return outcome
  }

  #cleanUpAfterOutcome(): void {
    const cleanUp = (): void => {
      clearTimeout(this.#timer)
      this.#unwatch?.()
    }
    this.#outcome?.then(cleanUp, cleanUp)
  }

  #makeSignal(): AbortSignal {
    const outer = this.#outer
    const timed = this.#endsAt !== Infinity
    if (outer && (!timed || outer.aborted)) return outer
    const controller = new AbortController()
    if (timed) {
      const expire = (): void => controller.abort(new DOMException('The retry deadline passed', 'TimeoutError'))
      this.#timer = setTimeout(expire, Math.max(0, Math.ceil(this.#endsAt - performance.now())))
      this.#unwatch = outer && onAbort(outer, () => controller.abort(outer.reason))
      this.#cleanUpAfterOutcome()
    }
    return controller.signal
  }
}

/** `retry` with its options checked once, for code that is called often. */
export class RetryPolicy {
  readonly #attempts: number
  readonly #deadline: number
  readonly #backoff: Backoff
  readonly #options: RetryOptions

  constructor(options: RetryOptions = {}) {
    checkKeys('retry', options, ['attempts', 'deadline', 'signal', 'retryIf', 'backoff', 'budget', 'onRetry'])
    checkSignal('retry.signal', options.signal)
    checkType('retry.retryIf', options.retryIf, 'function')
    checkType('retry.onRetry', options.onRetry, 'function')
    const { deadline = Infinity, budget } = options
    if (budget !== undefined && !(budget instanceof RetryBudget)) refuse('retry.budget', 'a RetryBudget', budget)
    this.#deadline = deadline === Infinity ? deadline : parseTimeout('retry.deadline', deadline)
    this.#attempts = checkCount('retry.attempts', options.attempts ?? (deadline === Infinity ? 3 : Infinity))
    this.#backoff = options.backoff === undefined ? DEFAULT_BACKOFF : toBackoff(options.backoff)
    this.#options = { ...options }
  }

  /** Rejects with the last attempt's own error, or with the signal's reason. A `signal` here replaces the policy's. */
  run<T>(fn: Work<T>, options?: { readonly signal?: AbortSignal }): Promise<T> {
    const signal = options?.signal ?? this.#options.signal
    if (signal?.aborted) return Promise.reject(signal.reason)
    this.#options.budget?.deposit()
    const endsAt = this.#deadline === Infinity ? Infinity : performance.now() + this.#deadline
    const first = new RunningAttempt(1, endsAt, signal).run(fn)
    return first.then(undefined, (error) => this.#persist(fn, error, endsAt, signal))
  }

  async #persist<T>(fn: Work<T>, firstError: unknown, endsAt: number, signal: AbortSignal | undefined): Promise<T> {
    const { retryIf, budget, onRetry } = this.#options
    let error = firstError
    for (let attempt = 1; ; attempt++) {
      if (attempt >= this.#attempts || (retryIf && !(await retryIf(error, attempt)))) throw error
      signal?.throwIfAborted()
      const delay = this.#backoff.delay(attempt)
      if (performance.now() + delay >= endsAt || (budget && !budget.withdraw())) throw error
      await onRetry?.({ error, attempt, delay })
      // Even with no delay: a loop of promises alone would starve the I/O that it waits for.
      await sleep(delay, signal)
      signal?.throwIfAborted()
      if (performance.now() > endsAt) throw error
      try {
        return await new RunningAttempt(attempt + 1, endsAt, signal).run(fn)
      } catch (next) {
        error = next
      }
    }
  }
}

/** Calls `fn` until it succeeds or a limit is reached. Only for work that is safe to repeat. */
export function retry<T>(fn: Work<T>, options?: RetryOptions): Promise<T> {
  return invoke(() => {
    if (typeof fn !== 'function') refuse('retry', 'given a function', fn)
    return new RetryPolicy(options).run(fn)
  })
}
