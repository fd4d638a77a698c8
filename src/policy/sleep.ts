import { onAbort } from './abort.js'
import { LONGEST_TIMER } from './duration.js'

/** Waits, at most 24 days. Rejects with `signal.reason` as soon as the signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted()
    const wake = (): void => {
      unwatch?.()
      resolve()
    }
    const timer = setTimeout(wake, Math.min(ms, LONGEST_TIMER))
    const unwatch =
      signal &&
      onAbort(signal, () => {
        clearTimeout(timer)
        reject(signal.reason)
      })
  })
}
