import { OptionError } from '../policy/errors.js'
import { checkKeys } from '../policy/options.js'
import { CACHES, type WatchedCache } from './cache-instruments.js'
import type { Backend } from './instrument.js'
import { BREAKERS, SOCKETS, type WatchedBreaker, type WatchedSocket } from './link-instruments.js'
import { checkMethods } from './methods.js'
import { type OpenTelemetryMeter, openTelemetryBackend } from './opentelemetry.js'
import { POOLS, type WatchedPool } from './pool-instruments.js'
import { type PrometheusRegistry, prometheusBackend } from './prometheus.js'
import { Watchlist } from './watchlist.js'

/** Give either, or both. */
export interface MetricsOptions {
  readonly registry?: PrometheusRegistry
  readonly meter?: OpenTelemetryMeter
}

/** Each method returns a function that stops the watching. A name becomes a label, and defaults to `'default'`. */
export interface Metrics {
  /** The name defaults to the pool's `failover.name`. */
  watchPool(pool: WatchedPool, name?: string): () => void
  watchCache(cache: WatchedCache, name?: string): () => void
  watchSocket(socket: WatchedSocket, name?: string): () => void
  watchBreaker(breaker: WatchedBreaker, name?: string): () => void
}

/** Registers every instrument, so call it once for a registry or meter. */
export function createMetrics(options: MetricsOptions): Metrics {
  const backends = openBackends(options)
  const pools = new Watchlist(POOLS, backends)
  const caches = new Watchlist(CACHES, backends)
  const sockets = new Watchlist(SOCKETS, backends)
  const breakers = new Watchlist(BREAKERS, backends)
  return {
    watchPool(pool, name) {
      checkMethods('pool', pool, 'a ridethrough pool', ['stats', 'transaction'])
      return pools.add(pool, name ?? pool.stats().name)
    },
    watchCache(cache, name = 'default') {
      checkMethods('cache', cache, 'what createCache returns', ['stats', 'health'])
      return caches.add(cache, name)
    },
    watchSocket(socket, name = 'default') {
      checkMethods('socket', socket, 'a ridethrough socket', ['stats', 'reconnect'])
      return sockets.add(socket, name)
    },
    watchBreaker(breaker, name = 'default') {
      checkMethods('breaker', breaker, 'a ridethrough CircuitBreaker', ['ask', 'trip'])
      return breakers.add(breaker, name)
    },
  }
}

function openBackends(options: MetricsOptions): Backend[] {
  checkKeys('metrics', options, ['registry', 'meter'])
  const { registry, meter } = options
  if (!registry && !meter) throw new OptionError('metrics', 'needs a registry, a meter or both')
  if (registry) checkMethods('metrics.registry', registry, 'a prom-client Registry', ['registerMetric'])
  if (meter) checkMethods('metrics.meter', meter, 'an OpenTelemetry Meter', ['createObservableCounter'])
  return [...(registry ? [prometheusBackend(registry)] : []), ...(meter ? [openTelemetryBackend(meter)] : [])]
}
