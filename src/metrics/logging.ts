import type { EventEmitter } from 'node:events'
import type { CacheEvents } from '../cache/events.js'
import type { Logger } from '../engine/options.js'
import type { SocketEvents } from '../socket/events.js'
import type { CacheEmitter } from './cache-instruments.js'
import type { WatchedSocket } from './link-instruments.js'
import { checkMethods } from './methods.js'

type Line = [level: keyof Logger, fields: object, message: string]
type Lines<Events> = { readonly [E in keyof Events]?: (event: Events[E]) => Line }
type SocketArguments = { [E in 'open' | 'lost' | 'retry' | 'giveUp']: SocketEvents<unknown, unknown>[E][0] }

// Events about one key or message are left out: they hold the application's data, and can come by the thousand.
const CACHE_LINES: Lines<CacheEvents> = {
  breaker: ({ node, state, cause }) =>
    state === 'closed'
      ? ['info', { node, state }, `Redis at ${node} is in use`]
      : ['warn', { node, state }, `the cache is working without ${cause?.message ?? `Redis at ${node}`}`],
  redisError: ({ node, error }) => ['warn', { node }, error.message],
  degraded: ({ degraded }) =>
    degraded
      ? ['warn', { degraded }, 'the cache is degraded, so non-core keys are not loaded']
      : ['info', { degraded }, 'the cache is no longer degraded'],
}

const SOCKET_LINES: Lines<SocketArguments> = {
  open: ({ address, reconnected, downtime }) => ['info', { address, reconnected, downtime }, `connected to ${address}`],
  lost: ({ address, reason, message }) => ['warn', { address, reason }, `lost ${message}`],
  retry: ({ error: { address, reason, message }, retry, delay }) => [
    'info',
    { address, reason, retry, delay },
    `reconnecting after ${message}`,
  ],
  giveUp: ({ cause: { address, reason }, message }) => ['error', { address, reason }, message],
}

/** Logs what happens to Redis and to the cache as a whole. Returns what stops it. */
export function logCache(cache: CacheEmitter, logger: Logger): () => void {
  checkMethods('cache', cache, 'what createCache returns', ['on', 'health'])
  return log(cache as EventEmitter, CACHE_LINES, logger)
}

/** Logs connections, losses and giving up, which is then no longer a process warning. Returns what stops it. */
export function logSocket(socket: WatchedSocket, logger: Logger): () => void {
  checkMethods('socket', socket, 'a ridethrough socket', ['on', 'reconnect'])
  return log(socket as WatchedSocket & EventEmitter, SOCKET_LINES, logger)
}

function log<Events>(emitter: EventEmitter, lines: Lines<Events>, logger: Logger): () => void {
  checkMethods('logger', logger, 'an object with info, warn and error methods', ['info', 'warn', 'error'])
  const stops = Object.entries(lines).map(([name, describe]) => {
    const listener = (event: unknown): void => {
      const [level, fields, message] = (describe as (event: unknown) => Line)(event)
      logger[level]({ event: name, ...fields }, `ridethrough: ${message}`)
    }
    emitter.on(name, listener)
    return () => emitter.off(name, listener)
  })
  return () => {
    for (const stop of stops) stop()
  }
}
