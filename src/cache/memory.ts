import { LRUCache } from 'lru-cache'
import type { Entry } from './entry.js'
import { KEY, TAG, type Target } from './names.js'

/** The entry object, its slot in the LRU lists and its cached answer. */
const ENTRY_OVERHEAD = 400

export interface MemoryLimits {
  readonly maxEntries: number
  readonly maxBytes: number
}

/** The memory tier. It only holds entries: whether one may be served is for its times and trusts to say. */
export class Memory {
  readonly #entries: LRUCache<string, Entry>
  readonly #idsByTag = new Map<string, Set<string>>()

  constructor({ maxEntries, maxBytes }: MemoryLimits) {
    this.#entries = new LRUCache({
      max: maxEntries,
      maxSize: maxBytes,
      sizeCalculation: (entry, id) => 2 * (entry.size + id.length) + ENTRY_OVERHEAD * (1 + entry.tags.length),
      dispose: (entry, id) => this.#forget(id, entry),
    })
  }

  get size(): number {
    return this.#entries.size
  }

  get bytes(): number {
    return this.#entries.calculatedSize
  }

  get(id: string): Entry | undefined {
    return this.#entries.get(id)
  }

  peek(id: string): Entry | undefined {
    return this.#entries.peek(id)
  }

  put(id: string, entry: Entry): void {
    this.#entries.set(id, entry)
    if (entry.tags.length === 0 || !this.#entries.has(id)) return
    for (const tag of entry.tags) this.#idsByTag.set(tag, (this.#idsByTag.get(tag) ?? new Set()).add(id))
  }

  drop(target: Target): void {
    const name = target.slice(1)
    if (target[0] === KEY) {
      this.#entries.delete(name)
      return
    }
    const ids =
      target[0] === TAG
        ? [...(this.#idsByTag.get(name) ?? [])]
        : [...this.#entries.keys()].filter((id) => id.startsWith(name))
    for (const id of ids) this.#entries.delete(id)
  }

  #forget(id: string, entry: Entry): void {
    clearTimeout(entry.refreshTimer)
    for (const tag of entry.tags) {
      const ids = this.#idsByTag.get(tag)
      if (ids?.delete(id) && ids.size === 0) this.#idsByTag.delete(tag)
    }
  }
}
