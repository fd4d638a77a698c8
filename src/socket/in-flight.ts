/** The messages written to one connection that the peer has not been shown to have read. */
export class InFlight {
  readonly #maxBytes: number
  readonly #maxMessages: number
  #messages: unknown[] = []
  #sizes: number[] = []
  #head = 0
  #bytes = 0
  #written = 0
  #confirmed = 0

  /** Where nothing is ever confirmed the list is always at its limit, so that limit is lower. */
  constructor(confirmable: boolean) {
    this.#maxBytes = (confirmable ? 16 : 1) * 1024 * 1024
    this.#maxMessages = confirmable ? 100_000 : 10_000
  }

  /** How many were ever added: a position to hand to `confirm`. */
  get written(): number {
    return this.#written
  }

  get count(): number {
    return this.#written - this.#confirmed
  }

  add(message: unknown, bytes: number): void {
    this.#messages.push(message)
    this.#sizes.push(bytes)
    this.#bytes += bytes
    this.#written++
    while ((this.#bytes > this.#maxBytes && this.#kept > 1) || this.#kept > this.#maxMessages) this.#forgetOldest()
  }

  confirm(position: number): void {
    this.#confirmed = Math.max(this.#confirmed, position)
    while (this.#kept > this.count) this.#forgetOldest()
  }

  /** The newest, in order. `count` may be higher: older ones are only counted. */
  list(): unknown[] {
    return this.#messages.slice(this.#head)
  }

  get #kept(): number {
    return this.#messages.length - this.#head
  }

  #forgetOldest(): void {
    this.#bytes -= this.#sizes[this.#head] as number
    this.#messages[this.#head++] = undefined
    if (this.#head < this.#kept) return
    this.#messages = this.#messages.slice(this.#head)
    this.#sizes = this.#sizes.slice(this.#head)
    this.#head = 0
  }
}
