import { once } from 'node:events'
import type { AddressInfo } from 'node:net'
import { pino } from 'pino'
import { afterAll, beforeAll, expect, it } from 'vitest'
import { createShop } from '../../examples/shop/shop.js'
import { type PostgresCluster, startPostgres } from '../../src/lab/postgres.js'
import { type RedisSentinelGroup, startRedisSentinel } from '../../src/lab/redis-sentinel.js'
import { waitUntil } from '../../src/lab/wait.js'

const CUSTOMERS = 12
const MOST_ORDERS = 100_000

let database: PostgresCluster
let redis: RedisSentinelGroup
const shops: Awaited<ReturnType<typeof createShop>>[] = []

beforeAll(async () => {
  ;[database, redis] = await Promise.all([startPostgres(), startRedisSentinel()])
  for (let index = 0; index < 2; index++) {
    const shop = await createShop({ database: database.url, redis: redis.options, logger: pino({ level: 'error' }) })
    shops.push(shop)
    await once(shop.server.listen(0, '127.0.0.1'), 'listening')
  }
})
afterAll(async () => {
  await Promise.all(shops.map((shop) => shop.close()))
  await Promise.all([database?.stop(), redis?.stop()])
})

async function call(shop: number, path: string, init?: RequestInit) {
  const { port } = shops[shop % 2].server.address() as AddressInfo
  const response = await fetch(`http://127.0.0.1:${port}${path}`, init)
  const isJson = response.headers.get('content-type') === 'application/json'
  return { status: response.status, body: await (isJson ? response.json() : response.text()) }
}

const post = (shop: number, key: string, body: unknown) =>
  call(shop, '/orders', { method: 'POST', headers: { 'idempotency-key': key }, body: JSON.stringify(body) })

it('answers no 5xx and stores each order once while the database primary and the Redis master both die', async () => {
  const statuses = new Set<string>()
  const answers: { first: unknown; repeat: unknown }[] = []
  let next = 0
  let running = true
  const customer = async () => {
    while (running && next < MOST_ORDERS) {
      const n = next++
      const order = { productId: 1 + (n % 3), quantity: 1 + (n % 5) }
      // Each order goes to both instances at once, like a double click. The unknown product is never in the cache.
      const [first, repeat, product, unknown, ready] = await Promise.all([
        post(n, `key-${n}`, order),
        post(n + 1, `key-${n}`, order),
        call(n, `/products/${order.productId}`),
        call(n, `/products/${1000 + n}`),
        call(n, '/ready'),
      ])
      statuses.add([first, repeat, product, unknown, ready].map(({ status }) => status).join())
      answers.push({ first: first.body, repeat: repeat.body })
    }
  }
  const moreOrders = (target = answers.length + 50) => waitUntil('more orders', () => answers.length >= target)
  const bothShow = (line: RegExp) =>
    waitUntil(`/metrics to show ${line}`, async () =>
      (await Promise.all([call(0, '/metrics'), call(1, '/metrics')])).every(({ body }) => line.test(body)),
    )

  await waitUntil('readiness', async () => (await call(0, '/ready')).body.ready && (await call(1, '/ready')).body.ready)
  const load = Promise.all(Array.from({ length: CUSTOMERS }, customer))
  try {
    await moreOrders()
    const { primary, standby } = database
    const master = await redis.primary()
    await Promise.all([primary.kill(), master.kill()])
    await bothShow(/^ridethrough_pool_state{.*"down"} 1$/m)
    await waitUntil('Sentinel to promote the replica', async () => (await redis.primary()) !== master)
    await standby.promote()
    await bothShow(/^ridethrough_pool_failovers_total{.*"continued"} 1$/m)
    await bothShow(/^ridethrough_redis_breakers{.*"closed"} 1$/m)
    await moreOrders()
  } finally {
    running = false
    await load
  }

  expect([...statuses]).toEqual(['201,201,200,404,200'])
  expect(answers.map(({ repeat }) => repeat)).toEqual(answers.map(({ first }) => first))
  const stored = await database.query(
    'SELECT id, product_id AS "productId", quantity, total_cents AS "totalCents" FROM orders ORDER BY id',
  )
  expect(stored).toEqual(answers.map(({ first }) => first).toSorted((a, b) => a.id - b.id))
  const [{ taken }] = await database.query('SELECT sum(1000000 - stock)::int AS taken FROM products')
  expect(taken).toBe(stored.reduce((sum, { quantity }) => sum + Number(quantity), 0))
})

it('refuses a bad order with its reason, and stores nothing', async () => {
  const order = { productId: 1, quantity: 1 }
  await post(0, 'used', order)
  await database.query('UPDATE products SET stock = 0 WHERE id = 3')
  const before = await database.query('SELECT count(*) FROM orders')
  for (const [key, body, status, reason] of [
    ['', order, 400, 'Idempotency-Key'],
    ['a', null, 400, 'send JSON'],
    ['b', { productId: 1, quantity: -1 }, 400, 'quantity'],
    ['c', { ...order, note: 'x'.repeat(2000) }, 413, 'at most 1024'],
    ['d', { productId: 9, quantity: 1 }, 404, 'no such product'],
    ['e', { productId: 3, quantity: 1 }, 409, 'out of stock'],
    ['used', { productId: 2, quantity: 1 }, 422, 'another order'],
  ] as const) {
    expect(await post(0, key, body)).toEqual({ status, body: { error: expect.stringContaining(reason) } })
  }
  expect(await database.query('SELECT count(*) FROM orders')).toEqual(before)
})
