/** Tokens that refill at a steady rate, up to a capacity. Starts full. */
export class TokenBucket {
  #perSecond: number
  #capacity: number
  #tokens: number
  #refilledAt = performance.now()

  constructor(perSecond: number, capacity: number) {
    this.#perSecond = perSecond
    this.#capacity = capacity
    this.#tokens = capacity
  }

  take(): boolean {
    this.#refill()
    // Sums of fractions fall just short: ten times 0.1 is below 1.
    if (this.#tokens < 1 - 1e-9) return false
    this.#tokens -= 1
    return true
  }

  add(tokens: number): void {
    this.#tokens = Math.min(this.#capacity, this.#tokens + tokens)
  }

  /** Milliseconds until `take` can succeed. */
  wait(): number {
    this.#refill()
    return this.#tokens >= 1 ? 0 : ((1 - this.#tokens) / this.#perSecond) * 1000
  }

  resize(perSecond: number, capacity: number): void {
    this.#refill()
    this.#perSecond = perSecond
    this.#capacity = capacity
    this.#tokens = Math.min(capacity, this.#tokens)
  }

  #refill(): void {
    const now = performance.now()
    if (now > this.#refilledAt) this.add(((now - this.#refilledAt) / 1000) * this.#perSecond)
    this.#refilledAt = now
  }
}
