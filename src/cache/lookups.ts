import { type Entry, NO_TAGS, parseEntry, type Trust, writeIdOf } from './entry.js'
import type { Reporter } from './events.js'
import { Underway, type Voidable } from './flight.js'
import type { Memory } from './memory.js'
import { KEY, TAG, type Target } from './names.js'
import type { RedisTier } from './redis/redis-tier.js'

/** One read of Redis, shared by every caller who wants its key meanwhile. */
export class Lookup implements Voidable {
  readonly id: string
  readonly done: Promise<Lookup>
  finish!: (lookup: Lookup) => void
  tags: readonly string[] = NO_TAGS
  voidedBy: Target | undefined
  /** Whether Redis answered. */
  reached = false
  /** The write that Redis held, even if it was of no use. */
  seen = ''
  entry: Entry | undefined

  constructor(id: string) {
    this.id = id
    this.done = new Promise((resolve) => {
      this.finish = resolve
    })
  }
}

/** Reads entries from Redis, checks their tags, and keeps them in memory unless an invalidation overtook the read. */
export class Lookups {
  readonly underway = new Underway<Lookup>()
  readonly #redis: RedisTier
  readonly #memory: Memory | undefined
  readonly #reporter: Reporter

  constructor(redis: RedisTier, memory: Memory | undefined, reporter: Reporter) {
    this.#redis = redis
    this.#memory = memory
    this.#reporter = reporter
  }

  find(id: string): Promise<Lookup> {
    const joined = this.underway.get(id)
    if (joined) return joined.done
    const lookup = new Lookup(id)
    this.underway.add(lookup)
    this.#redis.read(KEY, id, (text, trusts) => this.#onText(lookup, text, trusts))
    return lookup.done
  }

  #onText(lookup: Lookup, text: string | null | undefined, trusts: readonly Trust[]): void {
    lookup.reached = text !== undefined
    const parsed = typeof text === 'string' ? parseEntry(text, trusts) : undefined
    if (parsed) lookup.seen = parsed.entry.writeId
    else if (typeof text === 'string') {
      lookup.seen = writeIdOf(text)
      this.#reporter.counters.corruptEntries++
    }
    if (parsed && parsed.entry.tags.length > 0) this.#checkTags(lookup, parsed.entry, parsed.tagVersions)
    else this.#finish(lookup, parsed?.entry)
  }

  /** A tag invalidated before this point has lost its version, and one invalidated later voids the lookup. */
  #checkTags(lookup: Lookup, entry: Entry, versions: readonly unknown[]): void {
    lookup.tags = entry.tags
    const trusts = new Set(entry.trusts)
    let left = versions.length
    let valid = true
    entry.tags.forEach((tag, index) => {
      this.#redis.read(TAG, tag, (version, ofTag) => {
        valid &&= typeof version === 'string' && version === versions[index]
        for (const trust of ofTag) trusts.add(trust)
        if (--left > 0) return
        entry.trusts = [...trusts]
        this.#finish(lookup, valid ? entry : undefined)
      })
    })
  }

  #finish(lookup: Lookup, entry: Entry | undefined): void {
    this.underway.remove(lookup)
    lookup.entry = entry
    if (entry && lookup.voidedBy === undefined) this.#memory?.put(lookup.id, entry)
    lookup.finish(lookup)
  }
}
