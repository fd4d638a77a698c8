import { refuse } from './options.js'

interface Watchers {
  readonly callbacks: Set<() => void>
  readonly listener: () => void
}

const watched = new WeakMap<AbortSignal, Watchers>()

/**
 * Calls back when a signal that has not yet aborted does, and returns a function that stops watching.
 * All watchers of a signal share one listener: Node adds listeners in linear time, and warns past ten.
 */
export function onAbort(signal: AbortSignal, callback: () => void): () => void {
  const { callbacks, listener } = watched.get(signal) ?? watch(signal)
  callbacks.add(callback)
  return () => {
    if (!callbacks.delete(callback) || callbacks.size > 0) return
    watched.delete(signal)
    signal.removeEventListener('abort', listener)
  }
}

function watch(signal: AbortSignal): Watchers {
  const callbacks = new Set<() => void>()
  const listener = (): void => {
    for (const callback of callbacks) callback()
  }
  signal.addEventListener('abort', listener, { once: true })
  const watchers = { callbacks, listener }
  watched.set(signal, watchers)
  return watchers
}

export function checkSignal(name: string, value: unknown): void {
  if (value === undefined || typeof (value as AbortSignal | null)?.throwIfAborted === 'function') return
  refuse(name, 'an AbortSignal', value)
}
