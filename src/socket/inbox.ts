import { LinkedQueue } from '../policy/linked-queue.js'

const MAX_MESSAGES = 4096
const MAX_BYTES = 1024 * 1024

interface Waiter<T> {
  readonly onEnd: (() => void) | undefined
  resolve(result: IteratorResult<T, undefined>): void
  reject(error: unknown): void
}

/** Messages that wait for a reader. Whoever fills it stops while it is `full`, and is told when it has emptied. */
export class Inbox<T> {
  readonly #messages = new LinkedQueue<{ readonly message: T; readonly size: number }>()
  readonly #readers = new LinkedQueue<Waiter<T>>()
  readonly #onEmpty: () => void
  #bytes = 0
  #end: { readonly error: unknown } | undefined

  constructor(onEmpty: () => void) {
    this.#onEmpty = onEmpty
  }

  get size(): number {
    return this.#messages.size
  }

  get full(): boolean {
    return this.#messages.size > MAX_MESSAGES || this.#bytes > MAX_BYTES
  }

  push(message: T, size: number): void {
    const reader = this.#readers.shift()
    if (reader) {
      reader.resolve({ value: message, done: false })
      return
    }
    this.#messages.push({ message, size })
    this.#bytes += size
  }

  shift(): { readonly message: T; readonly size: number } | undefined {
    const entry = this.#messages.shift()
    if (!entry) return undefined
    this.#bytes -= entry.size
    if (this.#messages.size === 0) this.#onEmpty()
    return entry
  }

  /** `onEnd` is called if there will be no next message. */
  next(onEnd?: () => void): Promise<IteratorResult<T, undefined>> {
    const entry = this.shift()
    if (entry) return Promise.resolve({ value: entry.message, done: false })
    return new Promise((resolve, reject) => {
      this.#readers.push({ onEnd, resolve, reject })
      if (this.#end) this.end(this.#end.error)
    })
  }

  /** Once the messages are taken, readers finish, or throw `error`. */
  end(error?: unknown): void {
    this.#end = { error }
    for (let reader = this.#readers.shift(); reader; reader = this.#readers.shift()) {
      reader.onEnd?.()
      if (error === undefined) reader.resolve({ value: undefined, done: true })
      else reader.reject(error)
    }
  }

  /** Finishes the reads that were made with this `onEnd`, so that they swallow no message. */
  dismiss(onEnd: () => void): void {
    for (let entry = this.#readers.first; entry; ) {
      const { value: reader, next } = entry
      if (reader.onEnd === onEnd) {
        this.#readers.remove(entry)
        reader.resolve({ value: undefined, done: true })
      }
      entry = next
    }
  }

  reopen(): void {
    this.#end = undefined
  }
}
