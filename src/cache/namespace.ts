import { awakeTimeout } from '../policy/awake-timer.js'
import { refuse } from '../policy/options.js'
import { Batch } from './batch.js'
import type { Core } from './core.js'
import { CacheClosedError, CacheInputError } from './errors.js'
import { ALL, KEY, SEPARATOR, TAG, type Target, toId } from './names.js'
import {
  type BatchLoader,
  ENTRY_KEYS,
  type EntryOptions,
  LOAD_KEYS,
  type Loader,
  type LoadOptions,
  parseTerms,
  type Terms,
} from './request.js'
import { type EncodedValue, encodeValue } from './value.js'
import { type WarmOptions, type WarmSummary, warm } from './warm.js'

const MAX_BATCH = 10_000

export interface WriteResult {
  /** Redis has not confirmed the invalidation yet. This process already obeys it, and keeps sending it. */
  readonly pending: boolean
}

/** Keys and tags under one name. All namespaces of a cache share its connections, memory and origin limits. */
export class Namespace {
  readonly #core: Core
  readonly #scope: string

  constructor(core: Core, scope: string) {
    this.#core = core
    this.#scope = scope
  }

  namespace(name: string): Namespace {
    return new Namespace(this.#core, toId('namespace', this.#scope, name) + SEPARATOR)
  }

  /** The cached value, or else the loader's. It is frozen, since callers share it. */
  getOrLoad<T, F = never>(key: string, loader: Loader<T>, options?: LoadOptions<F>): Promise<T | F> {
    const answer = this.#quickAnswer(key, options?.tier === 'critical')
    if (answer) return answer as Promise<T>
    try {
      checkLoader(loader)
      const terms = this.#terms(options, LOAD_KEYS)
      return this.#core.read({ id: this.#id(key), key, terms, fallback: options?.fallback, loader }) as Promise<T | F>
    } catch (error) {
      return Promise.reject(error)
    }
  }

  /** Like `getOrLoad` for each key, with one call of the loader for those that are missing. */
  async getOrLoadMany<T, F = never>(
    keys: readonly string[],
    loader: BatchLoader<T>,
    options?: LoadOptions<F>,
  ): Promise<(T | F | undefined)[]> {
    const ids = this.#ids(keys)
    checkLoader(loader)
    const terms = this.#terms(options, LOAD_KEYS)
    const batch = new Batch(keys, loader, this.#core.origin, terms.tier)
    const answers = keys.map((key, index) => {
      const id = ids[index] as string
      const answer =
        this.#core.quickAnswer(id, terms.tier === 'critical') ??
        this.#core.read({ id, key, terms, fallback: options?.fallback, loader: batch })
      return answer.finally(() => batch.decided(key))
    })
    return Promise.all(answers) as Promise<(T | F)[]>
  }

  /** The cached value, or `undefined`. Never loads. */
  async get<T = unknown>(key: string): Promise<T | undefined> {
    return (this.#quickAnswer(key) ?? this.#core.peek(this.#id(key))) as Promise<T | undefined>
  }

  async getMany<T = unknown>(keys: readonly string[]): Promise<(T | undefined)[]> {
    const answers = this.#ids(keys).map((id) => this.#core.quickAnswer(id) ?? this.#core.peek(id))
    return Promise.all(answers) as Promise<(T | undefined)[]>
  }

  async set(key: string, value: unknown, options?: EntryOptions): Promise<WriteResult> {
    const id = this.#id(key)
    let terms: Terms
    let encoded: EncodedValue
    try {
      terms = this.#terms(options, ENTRY_KEYS)
      encoded = encodeValue(value, this.#core.settings.maxValueBytes)
    } catch (error) {
      // The old value is out of date, whatever is wrong with the new one.
      await this.#invalidate(`${KEY}${id}`)
      throw error
    }
    this.#core.forget(`${KEY}${id}`)
    return { pending: !(await this.#core.loads.set(id, terms, encoded)) }
  }

  async delete(key: string): Promise<WriteResult> {
    return this.#invalidate(`${KEY}${this.#id(key)}`)
  }

  /** Deletes every value of this namespace that has the tag. */
  async invalidateTag(tag: string): Promise<WriteResult> {
    this.#checkOpen()
    return this.#invalidate(`${TAG}${toId('tag', this.#scope, tag)}`)
  }

  /** Deletes every value of this namespace and of those inside it. Past `loadTimeout` it goes on as pending. */
  async clear(): Promise<WriteResult> {
    this.#checkOpen()
    return new Promise((resolve) => {
      const timer = awakeTimeout(this.#core.settings.loadTimeout, () => resolve({ pending: true }))
      void this.#invalidate(`${ALL}${this.#scope}`).then(resolve).finally(timer.cancel)
    })
  }

  /** Loads the keys that are not fresh, within the origin's limits. A key that fails is counted, not thrown. */
  async warm<T>(
    keys: Iterable<string> | AsyncIterable<string>,
    loader: Loader<T>,
    options: WarmOptions = {},
  ): Promise<WarmSummary> {
    this.#checkOpen()
    checkLoader(loader)
    const terms = this.#terms(options, [...ENTRY_KEYS, 'onProgress', 'signal'])
    return warm(this.#core, keys, (key) => ({ id: this.#id(key), key, terms, fallback: undefined, loader }), options)
  }

  /** Memory holds only checked ids, so a hit needs no other check than that the key stays in its namespace. */
  #quickAnswer(key: string, critical?: boolean): Promise<unknown> | undefined {
    if (typeof key !== 'string' || key.includes(SEPARATOR) || this.#core.closed) return undefined
    return this.#core.quickAnswer(this.#scope + key, critical)
  }

  #terms(options: EntryOptions | undefined, known: readonly string[]): Terms {
    return parseTerms(this.#core.settings, this.#scope, options, known)
  }

  #checkOpen(): void {
    if (this.#core.closed) throw new CacheClosedError()
  }

  #id(key: string): string {
    this.#checkOpen()
    return toId('key', this.#scope, key)
  }

  #ids(keys: readonly string[]): string[] {
    if (!Array.isArray(keys) || keys.length > MAX_BATCH) {
      throw new CacheInputError(`a batch must be an array of at most ${MAX_BATCH} keys`)
    }
    return Array.from(keys, (key) => this.#id(key))
  }

  async #invalidate(target: Target): Promise<WriteResult> {
    this.#core.forget(target)
    return { pending: (await this.#core.redis?.invalidate(target)) === false }
  }
}

function checkLoader(loader: unknown): void {
  if (typeof loader !== 'function') refuse('loader', 'a function', loader)
}
