/** A condition that any number of callers await through one shared promise. */
export class Gate {
  #promise: Promise<void> | undefined
  #resolve: (() => void) | undefined
  #reject: ((error: unknown) => void) | undefined

  get awaited(): boolean {
    return this.#promise !== undefined
  }

  wait(): Promise<void> {
    this.#promise ??= new Promise((resolve, reject) => {
      this.#resolve = resolve
      this.#reject = reject
    })
    return this.#promise
  }

  open(): void {
    this.#resolve?.()
    this.#promise = this.#resolve = this.#reject = undefined
  }

  fail(error: unknown): void {
    // The socket reports its end through events too, so a promise that nobody kept must not crash the process.
    this.#promise?.catch(() => {})
    this.#reject?.(error)
    this.#promise = this.#resolve = this.#reject = undefined
  }
}
