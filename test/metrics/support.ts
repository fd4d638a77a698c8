import { Registry } from 'prom-client'
import { CircuitBreaker } from 'ridethrough'
import { createCache } from 'ridethrough/cache'
import { createMetrics } from 'ridethrough/metrics'
import { Pool } from 'ridethrough/pg'
import { connect } from 'ridethrough/socket'
import { onTestFinished } from 'vitest'
import { startRedis } from '../../src/lab/redis.js'
import { startSocketServer } from '../../src/lab/socket-server.js'
import { waitUntil } from '../../src/lab/wait.js'

/** Prometheus text as `{ 'name{label="value"}': number }`. */
export function parse(text: string): Record<string, number> {
  const samples = text.matchAll(/^([^#\s].*) (\S+)$/gm)
  return Object.fromEntries(Array.from(samples, ([, series, value]) => [series, Number(value)]))
}

export function watched(options = {}) {
  const registry = new Registry()
  const scrape = async () => parse(await registry.metrics())
  return { registry, scrape, metrics: createMetrics({ registry, ...options }) }
}

export function openPool(connectionString: string, config = {}) {
  const pool = new Pool({ connectionString, ...config })
  onTestFinished(() => (pool.ending ? undefined : pool.end()))
  return pool
}

/** One source of each kind, far enough along that every series exists. The pool never connects. */
export async function watchEverything(metrics) {
  const [redis, server] = await Promise.all([startRedis(), startSocketServer('lines')])
  const cache = createCache({ redis: redis.url, redisTimeout: '5s' })
  const heartbeat = { interval: 50, misses: 1000, ping: 'PING', pong: 'PONG' }
  const socket = connect(server.address(), { framing: 'lines', heartbeat })
  onTestFinished(async () => {
    await Promise.all([cache.close(), socket.close()])
    await Promise.all([redis.stop(), server.stop()])
  })
  metrics.watchPool(openPool('postgres://app@127.0.0.1:1/unused'))
  metrics.watchCache(cache)
  metrics.watchSocket(socket)
  metrics.watchBreaker(new CircuitBreaker())
  await cache.ready()
  await cache.getOrLoad('key', () => 1)
  await waitUntil('a pong', () => socket.stats().roundTrip !== undefined)
  await waitUntil('Redis to answer in time', async () => (await cache.health())[0]?.health)
  return { cache, socket }
}
