import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../policy/duration.js'

export interface WaitOptions {
  /** Milliseconds. Default 30 s, which allows for an overloaded machine. */
  readonly timeout?: number
  /** Milliseconds between checks. Default 20. */
  readonly interval?: number
  /** Ends the wait at once, with the signal's reason. */
  readonly signal?: AbortSignal
}

/** Settles as `work` does, or resolves with `undefined` after `millis`. */
export async function within<T>(millis: number, work: T | Promise<T>): Promise<T | undefined> {
  let timer: NodeJS.Timeout | undefined
  const late = new Promise<undefined>((resolve) => {
    timer = setTimeout(() => resolve(undefined), millis)
  })
  try {
    return await Promise.race([work, late])
  } finally {
    clearTimeout(timer)
  }
}

/** Resolves with the first truthy answer of `check`. A check that throws means "not yet"; one that hangs times out. */
export async function waitUntil<T>(
  what: string,
  check: () => T | Promise<T>,
  { timeout = 30_000, interval = 20, signal }: WaitOptions = {},
): Promise<NonNullable<Exclude<T, false>>> {
  const deadline = performance.now() + timeout
  let cause: unknown
  do {
    signal?.throwIfAborted()
    try {
      const answer = await within(Math.max(1, deadline - performance.now()), check())
      if (answer) return answer as NonNullable<Exclude<T, false>>
    } catch (error) {
      cause = error
    }
    await sleep(interval)
  } while (performance.now() < deadline)
  const last = cause instanceof Error ? ` (last error: ${cause.message})` : ''
  throw new Error(`gave up after ${formatDuration(timeout)} waiting for ${what}${last}`, { cause })
}
