export interface AwakeTimer {
  cancel(): void
}

const FEWEST_SLICES = 4
const LONGEST_SLICE = 500

/**
 * A timeout for judging a peer. It runs in slices, so a blocked event loop or a suspended process uses up one slice
 * (a quarter of `ms`, at most 500 ms) however long it lasts. Input that is already waiting is read before it fires.
 */
export function awakeTimeout(ms: number, callback: () => void, options?: { readonly ref?: boolean }): AwakeTimer {
  const slice = Math.min(LONGEST_SLICE, Math.max(1, Math.ceil(ms / FEWEST_SLICES)))
  let left = ms
  let timer: NodeJS.Timeout
  let verdict: NodeJS.Immediate | undefined

  const wait = (): void => {
    timer = setTimeout(sliceEnded, Math.max(0, Math.min(slice, left)))
    if (!options?.ref) timer.unref()
  }
  const sliceEnded = (): void => {
    left -= slice
    if (left > 0) wait()
    // Immediates run after the poll for I/O. An unref'd one would not wake the loop from that poll.
    else verdict = setImmediate(callback)
  }

  wait()
  return {
    cancel(): void {
      clearTimeout(timer)
      clearImmediate(verdict)
    },
  }
}
