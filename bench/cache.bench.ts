// Calls a second through each library's get-or-load call, on one real Redis, with every library's rounds interleaved.
import KeyvRedis from '@keyv/redis'
import { createCache as createDedupe } from 'async-cache-dedupe'
import { BentoCache, bentostore } from 'bentocache'
import { memoryDriver } from 'bentocache/drivers/memory'
import { redisDriver } from 'bentocache/drivers/redis'
import { createCache as createManager } from 'cache-manager'
import { Redis } from 'ioredis'
import { Keyv } from 'keyv'
import { createCache } from '../src/cache/index.js'
import { startRedis } from '../src/lab/redis.js'

const ROUNDS = 5
const ROUND_MS = 200
/** Untimed. A forced collection throws compiled code away, which no running service would see. */
const RUN_UP_MS = 80
const HOUR = 3_600_000
const IN_FLIGHT = 100

type Tier = 'memory' | 'redis'
interface Contender {
  get(key: string): Promise<unknown>
  close(): unknown
}

const server = await startRedis()
const admin = new Redis(server.url)

const LIBRARIES: Record<string, (tier: Tier, load: () => Promise<unknown>) => Promise<Contender>> = {
  async ridethrough(tier, load) {
    // The guard stays in the path, with limits that it never reaches. Memory hits also check the link to Redis.
    const origin = { concurrency: IN_FLIGHT, perSecond: 1e7 }
    const cache = createCache({
      redis: server.url,
      ttl: HOUR,
      origin,
      redisTimeout: '2s',
      memory: tier === 'memory' && {},
    })
    await cache.ready()
    return { get: (key) => cache.getOrLoad(key, load), close: () => cache.close() }
  },
  async 'async-cache-dedupe'(tier, load) {
    const client = new Redis(server.url, { enableAutoPipelining: true })
    const storage =
      tier === 'memory' ? { type: 'memory', options: { size: 10_000 } } : { type: 'redis', options: { client } }
    const cache = createDedupe({ ttl: HOUR / 1000, storage } as never).define('item', (_: string) => load())
    return { get: (key) => cache.item(key), close: () => client.disconnect() }
  },
  async 'cache-manager'(tier, load) {
    const cache = createManager({
      ttl: HOUR,
      ...(tier === 'redis' && { stores: [new Keyv(new KeyvRedis(server.url))] }),
    })
    return { get: (key) => cache.wrap(key, load), close: () => cache.disconnect() }
  },
  async bentocache(tier, load) {
    const store =
      tier === 'memory'
        ? bentostore().useL1Layer(memoryDriver({ maxItems: 10_000 }))
        : bentostore().useL2Layer(redisDriver({ connection: { host: server.host, port: server.port } }))
    const cache = new BentoCache({ default: 'store', stores: { store } })
    return { get: (key) => cache.getOrSet({ key, factory: load, ttl: HOUR }), close: () => cache.disconnectAll() }
  },
}

function row(id: number): object {
  const description = 'A sturdy, well-made thing that does what it says on the box.'
  return {
    id,
    name: `Product ${id}`,
    sku: `SKU-${1e7 + id}`,
    price: 19.99,
    inStock: true,
    tags: ['home', 'sale'],
    stock: 120,
    description,
  }
}

const VALUES = { '200 B': row(1000), '100 KB': Array.from({ length: 500 }, (_, id) => row(1000 + id)) }
const CASES = [
  { name: 'memory hit', tier: 'memory', inFlight: 1, warm: true },
  { name: 'Redis hit', tier: 'redis', inFlight: IN_FLIGHT, warm: true },
  { name: 'miss', tier: 'redis', inFlight: IN_FLIGHT, warm: false },
] as const

async function callsPerSecond(
  { get }: Contender,
  nextKey: () => string,
  inFlight: number,
  ms: number,
): Promise<number> {
  const start = performance.now()
  const between = inFlight === 1 ? 50 : 1
  let calls = 0
  const work = async (): Promise<void> => {
    for (; performance.now() - start < ms; calls += between) {
      for (let index = 0; index < between; index++) await get(nextKey())
    }
  }
  await Promise.all(Array.from({ length: inFlight }, work))
  return (calls * 1000) / (performance.now() - start)
}

const median = (values: number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1] as number
const table: Record<string, Record<string, number>> = {}
for (const [size, value] of Object.entries(VALUES)) {
  for (const { name, tier, inFlight, warm } of CASES) {
    // More keys than calls in flight, so that no two calls share a read.
    const keys = Array.from({ length: size === '200 B' ? 1000 : 200 }, (_, index) => `item:${index}`)
    let loads = 0
    let next = 0
    const load = async (): Promise<unknown> => {
      loads++
      return value
    }
    const nextKey = warm ? () => keys[next++ % keys.length] as string : () => `new:${next++}`
    const runs = []
    for (const [library, create] of Object.entries(LIBRARIES)) {
      const contender = await create(tier, load)
      for (const key of keys) await contender.get(key)
      runs.push({ library, contender, rates: [] as number[] })
    }
    loads = 0
    for (let round = 0; round <= ROUNDS; round++) {
      for (const { contender, rates } of runs) {
        globalThis.gc?.()
        await callsPerSecond(contender, nextKey, inFlight, RUN_UP_MS)
        const rate = await callsPerSecond(contender, nextKey, inFlight, ROUND_MS)
        if (round > 0) rates.push(rate)
        if (!warm) await admin.flushall()
      }
    }
    if (loads !== (warm ? 0 : next)) throw new Error(`${name}: ${loads} loads in ${next} calls`)
    for (const { contender } of runs) await contender.close()
    await admin.flushall()
    const rates = new Map(runs.map(({ library, rates }) => [library, median(rates)]))
    const [ours = 0, ...peers] = rates.values()
    const ratio = (peer = 0): number => Number((ours / peer).toFixed(2))
    table[`${name}, ${size}`] = {
      ...Object.fromEntries([...rates].map(([library, rate]) => [library, Number((rate / 1000).toPrecision(3))])),
      '× fastest': ratio(Math.max(...peers)),
      '× cache-manager': ratio(rates.get('cache-manager')),
    }
  }
}
console.log('Thousands of calls a second')
console.table(table)
admin.disconnect()
await server.stop()
