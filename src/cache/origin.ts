import { Limiter, OverloadedError } from '../policy/limiter.js'
import { CacheClosedError, DegradedError } from './errors.js'
import type { Reporter } from './events.js'
import type { Fleet } from './fleet.js'
import type { Flight } from './flight.js'
import type { Tier } from './lifetimes.js'
import type { OriginSettings } from './options.js'
import type { Rate } from './rate.js'
import type { LoadContext } from './request.js'

/** A loader that timed out may still be working the origin. One that never ends must not keep its slot for ever. */
const ABANDON_AFTER = 60_000

/** The guard that every loader passes: a slot first, then a permit, so that permits are spent as they are granted. */
export class Origin {
  readonly #slots: Limiter
  readonly #rate: Rate
  readonly #fleet: Fleet
  readonly #reporter: Reporter
  #running = 0
  #closed = false

  constructor({ concurrency, maxQueue }: OriginSettings, rate: Rate, fleet: Fleet, reporter: Reporter) {
    this.#slots = new Limiter({ concurrency, maxQueue })
    this.#rate = rate
    this.#fleet = fleet
    this.#reporter = reporter
  }

  stats(): { running: number; waiting: number } {
    return { running: this.#running, waiting: this.#slots.queued + this.#rate.waiting }
  }

  isSuspended(tier: Tier): boolean {
    return tier === 'nonCore' && this.#fleet.degraded !== false
  }

  close(): void {
    this.#closed = true
  }

  async call<K, T>(
    flight: Flight,
    tier: Tier,
    loader: (keys: K, context: LoadContext) => T,
    keys: K,
  ): Promise<Awaited<T>> {
    let holding = this.#slots.tryAcquire()
    try {
      if (!holding) await this.#awaitSlot(flight.turnDeadline)
      holding = true
      if (this.isSuspended(tier)) throw new DegradedError()
      await this.#rate.take(flight.turnDeadline)
      if (this.#closed) throw new CacheClosedError()
      if (flight.timedOut) throw flight.timedOut
    } catch (error) {
      if (holding) this.#slots.release()
      if (error instanceof OverloadedError && error.reason !== 'degraded') this.#fleet.feelPressure()
      throw error
    }

    const turn = new Turn(flight, this.#slots)
    flight.turn = turn
    this.#reporter.counters.loads++
    this.#running++
    const started = performance.now()
    try {
      const value = await loader(keys, turn)
      this.#reporter.emitFor('load', flight.id, { tier, duration: performance.now() - started })
      return value
    } finally {
      this.#running--
      turn.end()
    }
  }

  async #awaitSlot(deadline: number): Promise<void> {
    const controller = new AbortController()
    const giveUp = (): void => {
      const { running, waiting } = this.stats()
      const detail = `no turn at the origin in time (${running} loaders running, ${waiting} waiting)`
      controller.abort(new OverloadedError('wait-expired', detail))
    }
    const timer = setTimeout(giveUp, Math.max(0, Math.ceil(deadline - performance.now())))
    try {
      await this.#slots.acquire(controller.signal)
    } finally {
      clearTimeout(timer)
    }
  }
}

/** A running loader's hold on its slot. */
class Turn implements LoadContext {
  readonly #flight: Flight
  #slots: Limiter | undefined

  constructor(flight: Flight, slots: Limiter) {
    this.#flight = flight
    this.#slots = slots
  }

  get signal(): AbortSignal {
    return this.#flight.signal
  }

  end(): void {
    this.#slots?.release()
    this.#slots = undefined
  }

  abandon(): void {
    setTimeout(() => this.end(), ABANDON_AFTER).unref()
  }
}
