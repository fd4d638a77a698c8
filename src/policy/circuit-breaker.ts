import { type Duration, formatDuration, parseDuration } from './duration.js'
import { RidethroughError } from './errors.js'
import { invoke, notify } from './invoke.js'
import { checkCount, checkKeys, checkType } from './options.js'

export type CircuitState = 'closed' | 'open' | 'half-open'

export interface CircuitBreakerOptions {
  /** Failures in a row that open the circuit. Default 5. */
  readonly failures?: number
  /** How long it stays open before one call may probe. Default 10 s. */
  readonly cooldown?: Duration
  /** Whether an error from `run` counts against the circuit. One that does not is ignored. Default: all count. */
  readonly isFailure?: (error: unknown) => boolean
  readonly onStateChange?: (state: CircuitState, previous: CircuitState) => void
}

/** The circuit is open, so the call was not made. `cause` is the failure that opened it. */
export class CircuitOpenError extends RidethroughError {
  /** Milliseconds until a probe is allowed. */
  readonly retryAfter: number

  constructor(retryAfter: number, cause: unknown) {
    const next = formatDuration(retryAfter)
    super('RT_CIRCUIT_OPEN', `the circuit is open, so the call was not made. The next probe is in ${next}.`, { cause })
    this.retryAfter = retryAfter
  }
}

export class CircuitBreaker {
  readonly #threshold: number
  readonly #cooldown: number
  readonly #isFailure: CircuitBreakerOptions['isFailure']
  readonly #onStateChange: CircuitBreakerOptions['onStateChange']
  #state: CircuitState = 'closed'
  // Changes with the state, so that a slow call cannot report on a state that it did not start in.
  #permit = 1
  #failures = 0
  #probeAt = 0
  #cause: unknown

  constructor(options: CircuitBreakerOptions = {}) {
    checkKeys('breaker', options, ['failures', 'cooldown', 'isFailure', 'onStateChange'])
    checkType('breaker.isFailure', options.isFailure, 'function')
    checkType('breaker.onStateChange', options.onStateChange, 'function')
    this.#threshold = checkCount('breaker.failures', options.failures ?? 5)
    this.#cooldown = parseDuration('breaker.cooldown', options.cooldown ?? 10_000, 1)
    this.#isFailure = options.isFailure
    this.#onStateChange = options.onStateChange
  }

  /** There is no timer: an open circuit turns half-open at the first `run` or `ask` after the cooldown. */
  get state(): CircuitState {
    return this.#state
  }

  run<T>(fn: () => T | PromiseLike<T>): Promise<T> {
    const permit = this.ask()
    if (!permit) {
      return Promise.reject(new CircuitOpenError(Math.max(0, this.#probeAt - performance.now()), this.#cause))
    }
    return invoke(fn).then(
      (value) => {
        this.succeeded(permit)
        return value
      },
      (error) => {
        if (this.#isFailure?.(error) ?? true) this.failed(permit, error)
        else this.ignored(permit)
        throw error
      },
    )
  }

  /** Returns 0 if no call may be made now. Otherwise a permit, to hand to `succeeded`, `failed` or `ignored`. */
  ask(): number {
    if (this.#state === 'closed') return this.#permit
    const now = performance.now()
    if (now < this.#probeAt) return 0
    // A probe that never reports holds the circuit for one cooldown only.
    this.#probeAt = now + this.#cooldown
    return this.#state === 'open' ? this.#enter('half-open') : this.#permit
  }

  succeeded(permit: number): void {
    if (permit === this.#permit) this.reset()
  }

  failed(permit: number, cause?: unknown): void {
    if (permit !== this.#permit) return
    if (this.#state === 'half-open' || ++this.#failures >= this.#threshold) this.trip(cause)
  }

  /** The call told nothing about health. If it was the probe, the next call probes instead. */
  ignored(permit: number): void {
    if (permit === this.#permit) this.#probeAt = 0
  }

  /** Opens the circuit now, for a whole cooldown. */
  trip(cause?: unknown): void {
    this.#cause = cause
    this.#probeAt = performance.now() + this.#cooldown
    if (this.#state !== 'open') this.#enter('open')
  }

  /** Closes the circuit now. */
  reset(): void {
    this.#failures = 0
    if (this.#state === 'closed') return
    this.#cause = undefined
    this.#enter('closed')
  }

  #enter(state: CircuitState): number {
    const previous = this.#state
    const permit = ++this.#permit
    this.#state = state
    notify(this.#onStateChange, state, previous)
    return permit
  }
}
