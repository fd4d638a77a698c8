// What being watched costs a point read, and what a scrape costs as the number of pools grows.

import { PrometheusExporter } from '@opentelemetry/exporter-prometheus'
import { MeterProvider } from '@opentelemetry/sdk-metrics'
import { Registry } from 'prom-client'
import { createMetrics } from 'ridethrough/metrics'
import { Pool } from 'ridethrough/pg'
import { median } from '../src/drill/series.js'
import { startPostgres } from '../src/lab/postgres.js'

const ROUNDS = 31
const ROUND_MS = 150
const CALLERS = 10

function libraries() {
  const registry = new Registry()
  const reader = new PrometheusExporter({ preventServerStart: true })
  const meter = new MeterProvider({ readers: [reader] }).getMeter('bench')
  return [
    { name: 'prom-client', metrics: createMetrics({ registry }), scrape: () => registry.metrics() },
    { name: 'OpenTelemetry', metrics: createMetrics({ meter }), scrape: () => reader.collect() },
  ]
}

async function perSecond(callers: number, call: () => Promise<unknown>): Promise<number> {
  const start = performance.now()
  let calls = 0
  const caller = async (): Promise<void> => {
    for (; performance.now() - start < ROUND_MS; calls++) await call()
  }
  await Promise.all(Array.from({ length: callers }, caller))
  return (calls * 1000) / (performance.now() - start)
}

const cluster = await startPostgres({ standbys: 0 })
await cluster.query('CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items SELECT generate_series(1, 1000)')
const pool = new Pool({ connectionString: cluster.url, max: CALLERS })
const read = () => pool.query('SELECT id FROM items WHERE id = $1', [Math.ceil(Math.random() * 1000)])

const reads = []
for (const { name, metrics } of libraries()) {
  const ratios: number[] = []
  for (let round = 0; round < ROUNDS; round++) {
    const alone = await perSecond(CALLERS, read)
    const stop = metrics.watchPool(pool)
    ratios.push((await perSecond(CALLERS, read)) / alone)
    stop()
  }
  reads.push({ library: name, 'point reads, × unwatched': Number(median(ratios)?.toFixed(2)) })
}
console.table(reads)

const scrapes = []
for (const pools of [1, 100]) {
  for (const { name, metrics, scrape } of libraries()) {
    const stops = Array.from({ length: pools }, (_, index) =>
      metrics.watchPool(new Pool({ connectionString: cluster.url }), `pool${index}`),
    )
    const rates: number[] = []
    for (let round = 0; round < 5; round++) rates.push(await perSecond(1, scrape))
    for (const stop of stops) stop()
    scrapes.push({ library: name, pools, 'ms a scrape': Number((1000 / (median(rates) as number)).toFixed(2)) })
  }
}
console.table(scrapes)
await pool.end()
await cluster.stop()
