import { LRUCache } from 'lru-cache'
import { OverloadedError } from '../policy/limiter.js'
import { createEntry, type Entry, formatEntry, NO_TAGS, type Trust } from './entry.js'
import { DegradedError, LoadTimeoutError, RemoteLoadError } from './errors.js'
import type { Reporter } from './events.js'
import { Flight, Underway } from './flight.js'
import { Leases } from './leases.js'
import { schedule, shorten } from './lifetimes.js'
import type { Lookups } from './lookups.js'
import type { Memory } from './memory.js'
import { KEY, type Target } from './names.js'
import type { Settings } from './options.js'
import type { Origin } from './origin.js'
import type { RedisTier } from './redis/redis-tier.js'
import type { Terms, Wish } from './request.js'
import { type EncodedValue, encodeValue } from './value.js'

/** A waiter is woken by a message. It also looks this often, in case the lease's holder died or the message was lost. */
const POLL_INTERVAL = 200
const MAX_REMEMBERED_FAILURES = 10_000

export interface LoadParts {
  readonly settings: Settings
  readonly reporter: Reporter
  readonly origin: Origin
  readonly memory: Memory | undefined
  readonly redis: RedisTier | undefined
  readonly lookups: Lookups | undefined
}

/** What an entry rests on. Taken before the loader reads, so that any invalidation after that read spoils it. */
interface Grounds {
  /** Of the key's lease. Empty if there is none, and the value then stays in this process. */
  readonly token: string
  readonly tagVersions: readonly string[]
  readonly trusts: readonly Trust[]
}

const IN_MEMORY: Grounds = { token: '', tagVersions: NO_TAGS, trusts: [] }

/** Gives keys their values: one flight for each key in this process, and one lease between processes. */
export class Loads {
  readonly leases: Leases | undefined
  readonly #underway = new Underway<Flight>()
  readonly #failures = new LRUCache<string, { error: unknown; until: number }>({ max: MAX_REMEMBERED_FAILURES })
  readonly #parts: LoadParts

  constructor(parts: LoadParts) {
    this.#parts = parts
    this.leases = parts.redis && new Leases(parts.redis, parts.settings.leaseTtl)
  }

  void(target: Target): void {
    this.#underway.void(target)
    if (target[0] === KEY) this.#failures.delete(target.slice(1))
    else if (this.#failures.size > 0) this.#failures.clear()
  }

  wake(id: string): void {
    this.#underway.get(id)?.wake()
  }

  /**
   * Joins the key's flight or starts one. `seen` is the write that was found wanting in Redis. A load that someone can
   * do without gives up its place in the queue early, which leaves room for those who have no other answer.
   */
  load(wish: Wish, seen: string, dispensable: boolean): Flight {
    const { id, terms } = wish
    const joined = this.#underway.get(id)
    if (joined) return joined
    const share = dispensable || terms.tier === 'nonCore' ? 1 / 4 : 1
    const flight = new Flight(id, terms.tags, this.#parts.settings.origin.maxWait * share)
    const failure = this.#failures.size > 0 ? this.#failures.get(id) : undefined
    if (failure && Date.now() < failure.until) flight.reject(failure.error)
    else void this.#fly(flight, wish, seen)
    return flight
  }

  /** Takes the lease by force, which deletes the old value, then stores like any load. Resolves with whether Redis heard. */
  async set(id: string, terms: Terms, value: EncodedValue): Promise<boolean> {
    const { redis } = this.#parts
    const flight = new Flight(id, terms.tags, 0)
    this.#underway.add(flight)
    let grounds = IN_MEMORY
    let arrived = true
    if (redis) {
      const token = redis.newToken()
      arrived = await redis.invalidate(`${KEY}${id}`, token)
      const trusts = redis.trusts(id, terms.tags)
      const tagVersions = arrived ? await this.#stamp(redis, terms) : undefined
      grounds = tagVersions ? { token, tagVersions, trusts } : { ...IN_MEMORY, trusts }
      if (arrived && !tagVersions) void redis.release(id, token, 0)
    }
    await this.#land(flight, terms, value, grounds)
    return arrived
  }

  async #fly(flight: Flight, { key, terms, loader }: Wish, firstSeen: string): Promise<void> {
    const { redis, lookups, origin, settings } = this.#parts
    const { id, tags } = flight
    this.#underway.add(flight)
    const timer = setTimeout(() => this.#timeOut(flight, terms), settings.loadTimeout)
    try {
      if (origin.isSuspended(terms.tier)) throw new DegradedError()
      let grounds = IN_MEMORY
      let seen = firstSeen
      let waited = false
      while (redis && lookups) {
        const token = redis.newToken()
        const trusts = redis.trusts(id, tags)
        const tagVersions = tags.length === 0 ? NO_TAGS : await this.#stamp(redis, terms)
        const claim = tagVersions && (await redis.claim(id, token, seen))
        if (claim === 'won') this.leases?.hold(flight, token)
        if (claim === 'failed') throw new RemoteLoadError()
        if (claim === 'busy') await flight.nap(POLL_INTERVAL)
        const found = claim === 'changed' ? await lookups.find(id) : undefined
        if (flight.timedOut) throw flight.timedOut
        waited ||= claim === 'busy'
        if (found?.entry && (waited || Date.now() < found.entry.freshUntil)) return this.#succeed(flight, found.entry)
        if (found?.reached) seen = found.seen
        else if (claim !== 'busy') {
          grounds =
            claim === 'won' && tagVersions
              ? { token, tagVersions, trusts }
              : { ...IN_MEMORY, trusts: redis.trusts(id, tags) }
          break
        }
      }
      const value = await (typeof loader === 'function'
        ? origin.call(flight, terms.tier, loader, key)
        : loader.load(key, flight))
      if (flight.timedOut) return
      void this.#land(flight, terms, encodeValue(value, settings.maxValueBytes), grounds)
    } catch (error) {
      if (flight.timedOut) this.leases?.release(flight, 0)
      else this.#fail(flight, terms, error)
    } finally {
      clearTimeout(timer)
    }
  }

  async #stamp(redis: RedisTier, { tags, lifetimes }: Terms): Promise<readonly string[] | undefined> {
    if (tags.length === 0) return NO_TAGS
    const longestLife = Math.max(...[true, false].map((absent) => schedule(lifetimes, absent, 0, 1).keepUntil))
    return redis.stamp(tags, longestLife + this.#parts.settings.loadTimeout)
  }

  /** Makes the entry, stores it in each tier for which it is still good, and answers the flight's callers. */
  async #land(flight: Flight, { lifetimes, tags }: Terms, value: EncodedValue, grounds: Grounds): Promise<void> {
    const { redis, memory, settings } = this.#parts
    const { token, tagVersions, trusts } = grounds
    const { id, voidedBy } = flight
    const now = Date.now()
    const times = schedule(lifetimes, value.copy === undefined || value.copy === null, now)
    let entry = createEntry(value.copy, value.json.length, times, token, tags, trusts)
    let stored: boolean | undefined
    this.leases?.forget(flight)
    if (redis && token) {
      // The lease settles a race with the key's own invalidation, unless a failover may have brought the lease back.
      if ((voidedBy && voidedBy[0] !== KEY) || trusts.some((trust) => trust.ended)) void redis.release(id, token, 0)
      else stored = await redis.store(id, token, formatEntry(entry, tagVersions, value, now), times.keepUntil - now)
    }
    if (redis && !stored) {
      const until = now + settings.outageTtl * (1 - Math.random() / 4)
      entry = createEntry(value.copy, entry.size, shorten(times, until), '', tags, trusts)
    }
    if (stored !== false && flight.voidedBy === undefined) memory?.put(id, entry)
    this.#succeed(flight, entry)
  }

  #succeed(flight: Flight, entry: Entry): void {
    this.#underway.remove(flight)
    flight.resolve(entry)
  }

  #timeOut(flight: Flight, terms: Terms): void {
    const error = new LoadTimeoutError(this.#parts.settings.loadTimeout)
    this.#fail(flight, terms, error)
    flight.timeOut(error)
  }

  #fail(flight: Flight, { tier }: Terms, error: unknown): void {
    const { reporter, settings } = this.#parts
    const { id } = flight
    const refused = error instanceof OverloadedError
    this.#underway.remove(flight)
    this.leases?.release(flight, refused ? 0 : settings.errorTtl)
    flight.reject(error)
    if (refused) {
      reporter.counters.rejections++
      reporter.emitFor('rejected', id, { tier, reason: error.reason })
    } else if (!(error instanceof RemoteLoadError)) {
      if (flight.voidedBy === undefined) this.#failures.set(id, { error, until: Date.now() + settings.errorTtl })
      reporter.counters.loadErrors++
      reporter.emitFor('loadError', id, { tier, error })
    }
  }
}
