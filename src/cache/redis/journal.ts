import { ALL, type Target } from '../names.js'

export const MAX_JOURNAL = 50_000

/**
 * The latest invalidations that one shard is known to have applied, ours and other processes'. Each heartbeat writes
 * `position` to the shard. Replication keeps order, so the position found there after a failover tells what was lost.
 */
export class Journal {
  readonly #ring: Target[] = []
  #position = 0

  get position(): number {
    return this.#position
  }

  add(target: Target): void {
    this.#ring[this.#position++ % MAX_JOURNAL] = target
  }

  /** What to invalidate to make up for all between two positions: everything, if some of it is forgotten. */
  between(start: number, end: number): Target[] {
    if (start < end && this.#position - start > MAX_JOURNAL) return [ALL]
    const targets = new Set<Target>()
    for (let at = start; at < end; at++) targets.add(this.#ring[at % MAX_JOURNAL] as Target)
    return [...targets]
  }
}
