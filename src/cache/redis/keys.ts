import { OptionError } from '../../policy/errors.js'

/** Of the shard that holds the fleet's rate. Every topology has it. */
export const RATE_ANCHOR = '0'

/** The names that a cache uses in Redis. Braces put a value and its lease in one Cluster slot. */
export class Keys {
  readonly channel: string
  readonly #prefix: string
  readonly #valueStart: string
  readonly #leaseStart: string

  constructor(prefix: string) {
    if (/[{}]/.test(prefix)) {
      throw new OptionError('cache.prefix', "cannot contain braces, nor can the client's keyPrefix")
    }
    this.#prefix = prefix
    // Joined, so that V8 holds each as one piece and need not walk its parts for every key.
    this.#valueStart = [prefix, 'value', '{', ''].join(':')
    this.#leaseStart = [prefix, 'lease', '{', ''].join(':')
    this.channel = `${prefix}:changes:1`
  }

  value(id: string): string {
    return `${this.#valueStart}${id}}`
  }

  lease(id: string): string {
    return `${this.#leaseStart}${id}}`
  }

  idOfLease(key: string): string {
    return key.slice(this.#leaseStart.length, -1)
  }

  tag(id: string): string {
    return `${this.#prefix}:tag:{:${id}}`
  }

  /** For a key of which each shard has its own. `anchor` hashes to a slot of that shard. */
  ofShard(anchor: string, name: string): string {
    return `${this.#prefix}:shard:1:{${anchor}}:${name}`
  }

  /** A SCAN pattern for the values, leases or tags whose ids start with `scope`. */
  pattern(kind: 'value' | 'lease' | 'tag', scope: string): string {
    return `${this[kind](scope)
      .slice(0, -1)
      .replace(/[*?[\]\\]/g, '\\$&')}*`
  }
}
