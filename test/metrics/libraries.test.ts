import { readFileSync } from 'node:fs'
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus'
import { MeterProvider } from '@opentelemetry/sdk-metrics'
import * as conventions from '@opentelemetry/semantic-conventions/incubating'
import pg from 'pg'
import { Registry } from 'prom-client'
import { CircuitBreaker } from 'ridethrough'
import { createCache } from 'ridethrough/cache'
import { createMetrics } from 'ridethrough/metrics'
import { expect, it, onTestFinished } from 'vitest'
import { waitUntil } from '../../src/lab/wait.js'
import { openPool, parse, watchEverything, watched } from './support.js'

async function collectBoth() {
  const reader = new PrometheusExporter({ preventServerStart: true })
  const { metrics, scrape } = watched({ meter: new MeterProvider({ readers: [reader] }).getMeter('ridethrough') })
  await watchEverything(metrics)
  return waitUntil('both libraries to read Redis', async () => {
    const [prometheus, { resourceMetrics, errors }] = await Promise.all([scrape(), reader.collect()])
    const text = new PrometheusSerializer(undefined, false, undefined, true, true).serialize(resourceMetrics)
    const complete = [text, Object.keys(prometheus).join()].every((names) => names.includes('redis_latency'))
    return complete && { prometheus, otel: parse(text), errors, instruments: resourceMetrics.scopeMetrics[0].metrics }
  })
}

it("gives prom-client and OpenTelemetry the same series, under OpenTelemetry's names, all documented", async () => {
  const { prometheus, otel, errors, instruments } = await collectBoth()
  expect(errors).toEqual([])
  // OpenTelemetry's exporter for Node.js adds no units, and a histogram starts with its first value.
  const comparable = (samples) =>
    Object.entries(samples)
      .filter(([series]) => !series.includes('wait_time'))
      .map(([series, value]) => [
        series.replace(/_(seconds|bytes|ratio)(?=[_{])/, '').replace(/{(le=".*?"),(.*)}/, '{$2,$1}'),
        /redis|round_trip/.test(series) || value,
      ])
  expect(Object.fromEntries(comparable(otel))).toEqual(Object.fromEntries(comparable(prometheus)))
  expect(otel['ridethrough_cache_load_duration_count{cache_name="default"}']).toBe(1)

  const docs = readFileSync('docs/metrics.md', 'utf8')
  const standard = Object.values(conventions)
  expect(standard).toContain('db.client.connection.wait_time')
  for (const { descriptor, dataPoints } of instruments) {
    expect(docs).toContain(`\`${descriptor.name.replace(/^ridethrough\./, '')}\``)
    for (const name of [descriptor.name, ...Object.keys(dataPoints[0].attributes)]) {
      if (name.startsWith('db.')) expect(standard).toContain(name)
    }
  }
})

it('drops the series and listeners of a source that is no longer watched, and frees its name', async () => {
  const { metrics, scrape } = watched()
  const pool = openPool('postgres://app@127.0.0.1:1/unused', { failover: { name: 'orders' } })
  const stop = metrics.watchPool(pool)
  expect(await scrape()).toMatchObject({ 'db_client_connection_max{db_client_connection_pool_name="orders"}': 10 })
  stop()
  expect(await scrape()).toEqual({})
  expect(pool.eventNames()).toEqual([])
  metrics.watchPool(pool)
  stop()
  expect(await scrape()).not.toEqual({})
})

it("ends a source's levels at zero in OpenTelemetry, which cannot drop a series", async () => {
  const reader = new PrometheusExporter({ preventServerStart: true })
  const metrics = createMetrics({ meter: new MeterProvider({ readers: [reader] }).getMeter('ridethrough') })
  const values = async () =>
    (await reader.collect()).resourceMetrics.scopeMetrics[0].metrics[0].dataPoints.map(({ value }) => value)
  const stop = metrics.watchBreaker(new CircuitBreaker())
  expect(await values()).toEqual([1, 0, 0])
  stop()
  expect(await values()).toEqual([0, 0, 0])
})

it('follows a breaker, also in the OpenMetrics format and in scrapes that overlap', async () => {
  const registry = new Registry()
  registry.setContentType(Registry.OPENMETRICS_CONTENT_TYPE as never)
  const metrics = createMetrics({ registry })
  const breaker = new CircuitBreaker()
  const cache = createCache()
  onTestFinished(() => cache.close().then(() => {}))
  metrics.watchBreaker(breaker, 'pay "fast"')
  metrics.watchCache(cache)
  await cache.getOrLoad('key', () => 1)
  breaker.trip()
  for (const text of await Promise.all([registry.metrics(), registry.metrics()])) {
    expect(parse(text)).toMatchObject({
      'ridethrough_breaker_state{breaker_name="pay \\"fast\\"",state="open"}': 1,
      'ridethrough_breaker_state{breaker_name="pay \\"fast\\"",state="closed"}': 0,
      'ridethrough_cache_loads_total{cache_name="default"}': 1,
    })
  }
})

it('refuses what would mix series, grow them without bound, publish a URL or break a scrape', () => {
  const { metrics } = watched()
  const breaker = new CircuitBreaker()
  expect(() => metrics.watchBreaker(breaker, 'https://user:hunter2@host')).toThrow(/not a URL, got a string$/)
  expect(() => metrics.watchPool(new pg.Pool() as never)).toThrow('pool must be a ridethrough pool')
  for (let index = 0; index < 1000; index++) metrics.watchBreaker(breaker, `b${index}`)
  expect(() => metrics.watchBreaker(breaker, 'b0')).toThrow("'b0' is already watched")
  expect(() => metrics.watchBreaker(breaker, 'more')).toThrow('at most 1000')
  expect(() => createMetrics({})).toThrow('needs a registry, a meter or both')
  expect(() => createMetrics({ meter: new MeterProvider() as never })).toThrow('must be an OpenTelemetry Meter')
})
