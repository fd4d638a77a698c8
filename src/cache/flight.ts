import type { Entry } from './entry.js'
import { KEY, TAG, type Target } from './names.js'

/** Work on one key that an invalidation can overtake. */
export interface Voidable {
  readonly id: string
  readonly tags: readonly string[]
  /** Once set, the result is good only for callers who came before that invalidation. */
  voidedBy: Target | undefined
  wake?(): void
}

/** The work under way, at most one piece for each key. Voided work leaves, so that no later caller joins it. */
export class Underway<T extends Voidable> {
  readonly #byId = new Map<string, T>()

  get(id: string): T | undefined {
    return this.#byId.get(id)
  }

  add(work: T): void {
    this.#byId.set(work.id, work)
  }

  /** Call it once only. */
  remove(work: T): void {
    if (work.voidedBy === undefined) this.#byId.delete(work.id)
  }

  void(target: Target): void {
    const name = target.slice(1)
    const candidates = target[0] === KEY ? [this.#byId.get(name)] : this.#byId.values()
    for (const work of candidates) {
      if (!work || !(target[0] === TAG ? work.tags.includes(name) : work.id.startsWith(name))) continue
      this.#byId.delete(work.id)
      work.voidedBy = target
      work.wake?.()
    }
  }
}

/** One load or set, shared by every caller who wants its key meanwhile. */
export class Flight implements Voidable {
  readonly id: string
  readonly tags: readonly string[]
  /** When to stop waiting for a turn at the origin, on the clock of `performance.now`. */
  readonly turnDeadline: number
  readonly result: Promise<Entry>
  resolve!: (entry: Entry) => void
  reject!: (error: unknown) => void
  voidedBy: Target | undefined
  timedOut: Error | undefined
  turn: { abandon(): void } | undefined
  #controller: AbortController | undefined
  #woken = false
  #endNap: (() => void) | undefined

  constructor(id: string, tags: readonly string[], patience: number) {
    this.id = id
    this.tags = tags
    this.turnDeadline = performance.now() + patience
    this.result = new Promise((resolve, reject) => {
      this.resolve = resolve
      this.reject = reject
    })
  }

  /** Made on demand, since most loaders never look at it. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController()
    if (this.timedOut) this.#controller.abort(this.timedOut)
    return this.#controller.signal
  }

  timeOut(error: Error): void {
    this.timedOut = error
    this.#controller?.abort(error)
    this.turn?.abandon()
    this.wake()
  }

  wake(): void {
    this.#woken = true
    this.#endNap?.()
  }

  /** Ends early on `wake`, even one that came since the last nap: the news may overtake the reply that sent us here. */
  async nap(ms: number): Promise<void> {
    if (!this.#woken) {
      let timer: NodeJS.Timeout | undefined
      await new Promise<void>((resolve) => {
        this.#endNap = resolve
        timer = setTimeout(resolve, ms)
      })
      clearTimeout(timer)
    }
    this.#woken = false
  }
}
