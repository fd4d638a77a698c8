/** Calls `fn` and gives its outcome as a promise, without the extra promise and ticks of an async function. */
export function invoke<T, A extends unknown[]>(fn: (...args: A) => T | PromiseLike<T>, ...args: A): Promise<T> {
  try {
    return Promise.resolve(fn(...args))
  } catch (error) {
    return Promise.reject(error)
  }
}

/** Calls an observer. What it throws becomes an uncaught exception, and cannot change the outcome of the work. */
export function notify<A extends unknown[]>(observer: ((...args: A) => unknown) | undefined, ...args: A): void {
  try {
    observer?.(...args)
  } catch (error) {
    process.nextTick(() => {
      throw error
    })
  }
}
