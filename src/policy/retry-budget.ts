import { checkKeys, checkNumber } from './options.js'
import { TokenBucket } from './token-bucket.js'

export interface RetryBudgetOptions {
  /** Retries that each call earns. Default 0.2: in a long outage, retries add a fifth to the load. */
  readonly ratio?: number
  /** Retries earned each second whatever the traffic, so that a quiet service can still retry. Default 1. */
  readonly perSecond?: number
  /** The most retries that can be saved up, and the number to start with. Default 10. */
  readonly burst?: number
}

/** Shared between calls, it keeps retries from multiplying the load on something that is already failing. */
export class RetryBudget {
  readonly #ratio: number
  readonly #bucket: TokenBucket

  constructor(options: RetryBudgetOptions = {}) {
    checkKeys('budget', options, ['ratio', 'perSecond', 'burst'])
    this.#ratio = checkNumber('budget.ratio', options.ratio ?? 0.2, 0)
    this.#bucket = new TokenBucket(
      checkNumber('budget.perSecond', options.perSecond ?? 1, 0),
      checkNumber('budget.burst', options.burst ?? 10, 1),
    )
  }

  /** Records a first attempt. */
  deposit(): void {
    this.#bucket.add(this.#ratio)
  }

  /** Pays for one retry, if it can. */
  withdraw(): boolean {
    return this.#bucket.take()
  }
}
