import { Inbox } from './inbox.js'

/** The socket's messages as an async iterator. */
export class Reader<In> {
  readonly #inbox: Inbox<In>
  readonly #onFlowChange: () => void
  #loops = 0
  #skipped = 0
  #congested = false

  constructor(onFlowChange: () => void) {
    this.#onFlowChange = onFlowChange
    this.#inbox = new Inbox(() => this.#setCongested(false))
  }

  /** A loop has fallen behind, so reading from the peer should stop. */
  get congested(): boolean {
    return this.#congested
  }

  /** `heard`: a listener has had the message. */
  push(message: In, size: number, heard: boolean): void {
    const inbox = this.#inbox
    if (this.#loops === 0 && heard) return
    inbox.push(message, size)
    if (!inbox.full) return
    if (this.#loops > 0) this.#setCongested(true)
    // The latest are kept for a loop that starts late. A socket that only sends must go on reading pongs and acks.
    else while (inbox.full && inbox.size > 1 && inbox.shift()) this.#skipped++
  }

  iterate(): AsyncIterableIterator<In> {
    let running = true
    this.#loops++
    if (this.#skipped > 0) {
      const problem = `this loop misses ${this.#skipped} messages that came while nothing was reading the socket`
      process.emitWarning(`${problem}. Start it sooner.`, { code: 'RT_UNREAD' })
      this.#skipped = 0
    }
    const iterator: AsyncIterableIterator<In> = {
      [Symbol.asyncIterator]: () => iterator,
      next: () => {
        if (!running) return Promise.resolve({ value: undefined, done: true })
        return this.#inbox.next(stop)
      },
      return: async () => {
        stop()
        this.#inbox.dismiss(stop)
        return { value: undefined, done: true }
      },
    }
    const stop = (): void => {
      if (running && --this.#loops === 0) this.#setCongested(false)
      running = false
    }
    return iterator
  }

  end(error?: unknown): void {
    this.#inbox.end(error)
  }

  /** Ends without the messages that are waiting. */
  abort(reason: unknown): void {
    while (this.#inbox.size > 0) this.#inbox.shift()
    this.#inbox.end(reason)
  }

  reopen(): void {
    this.#inbox.reopen()
  }

  #setCongested(congested: boolean): void {
    if (congested === this.#congested) return
    this.#congested = congested
    this.#onFlowChange()
  }
}
