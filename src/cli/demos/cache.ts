import { parseArgs } from 'node:util'
import type { Redis } from 'ioredis'
import pg from 'pg'
import { createCache } from '../../cache/index.js'
import { loadIoredis } from '../../cache/redis/clients.js'
import { type PostgresCluster, startPostgres } from '../../lab/postgres.js'
import { type RedisNode, startRedis } from '../../lab/redis.js'
import { sleep } from '../../policy/sleep.js'
import { checkHtmlPath, OUTPUT_FLAGS, output } from '../report/output.js'
import { busiestSecond } from './cache-busiest-second.js'
import { type CacheDemoResult, cacheReport, type Phase, SIDES } from './cache-report.js'
import { Traffic } from './cache-traffic.js'

const USAGE = `Usage: ridethrough demo cache [--fault NAME]... [--json] [--html FILE]

Reads a real PostgreSQL through a real Redis, with and without ridethrough, and counts the queries while Redis fails.

  --fault NAME   flush, freeze or kill. Default: all three
  --json         print the results as JSON; progress goes to stderr
  --html FILE    also write a page with charts

Exit code: 0 if ridethrough kept to its limits and no call hung, 1 if not, 2 if the demo could not run.`

const WORKLOAD = { callsPerSecond: 2000, keys: 1000, queryTime: 5, origin: { concurrency: 20, perSecond: 500 } }
const CALM = 1000
const OUTAGE = 2000
/** Long enough for the protected side to load every key again. */
const RECOVERY = 4000

const FAULTS: Readonly<Record<string, { title: string; strike(redis: RedisNode): Promise<unknown> }>> = {
  flush: { title: 'Redis is flushed', strike: (redis) => redis.command('FLUSHALL') },
  freeze: {
    title: 'Redis freezes for 2 s',
    async strike(redis) {
      redis.freeze()
      await sleep(OUTAGE)
      redis.thaw()
    },
  },
  kill: {
    title: 'Redis is killed, and is back empty 2 s later',
    async strike(redis) {
      await redis.kill()
      await sleep(OUTAGE)
      await redis.restart()
    },
  },
}

export async function run(args: string[]): Promise<number> {
  const { values: flags } = parseArgs({
    args,
    options: { ...OUTPUT_FLAGS, fault: { type: 'string', multiple: true }, help: { type: 'boolean', short: 'h' } },
  })
  if (flags.help) {
    console.log(USAGE)
    return 0
  }
  const faults = (flags.fault ?? Object.keys(FAULTS)).map((name) => {
    if (Object.hasOwn(FAULTS, name)) return FAULTS[name] as Fault
    throw new Error(`--fault must be one of ${Object.keys(FAULTS).join(', ')}`)
  })
  checkHtmlPath(flags.html)
  loadIoredis()

  console.error('Starting PostgreSQL and Redis...')
  const postgres = await startPostgres({ standbys: 0 })
  let redis: RedisNode | undefined
  let result: CacheDemoResult
  try {
    redis = await startRedis()
    result = await compare(postgres, redis, faults)
  } finally {
    await Promise.all([postgres.stop(), redis?.stop()])
  }
  console.error('')
  await output(flags, result, cacheReport(result))
  return result.clean ? 0 : 1
}

type Fault = (typeof FAULTS)[string]

/** Cache-aside as it is usually written. */
async function readThrough(client: Redis, key: string, load: (key: string) => Promise<unknown>): Promise<unknown> {
  const cached = await client.get(key)
  if (cached !== null) return JSON.parse(cached)
  const value = await load(key)
  await client.set(key, JSON.stringify(value), 'EX', 3600)
  return value
}

function openSide(url: string) {
  const pool = new pg.Pool({ connectionString: url, max: WORKLOAD.origin.concurrency })
  pool.on('error', () => {})
  const traffic = new Traffic()
  const text = `SELECT id, name FROM products, pg_sleep(${WORKLOAD.queryTime / 1000}) WHERE id = $1`
  const load = async (key: string): Promise<unknown> => (await traffic.query(() => pool.query(text, [key]))).rows[0]
  return { pool, traffic, load }
}

async function compare(postgres: PostgresCluster, redis: RedisNode, faults: Fault[]): Promise<CacheDemoResult> {
  const { callsPerSecond, keys: count, origin } = WORKLOAD
  await postgres.query('CREATE TABLE products (id int PRIMARY KEY, name text)')
  await postgres.query("INSERT INTO products SELECT id, 'Product ' || id FROM generate_series(0, $1::int) id", [count])
  const keys = Array.from({ length: count }, (_, id) => String(id))
  const randomKey = (): string => String(Math.floor(Math.random() * count))
  const sides = { unprotected: openSide(postgres.url), ridethrough: openSide(postgres.url) }
  const { unprotected, ridethrough } = sides
  const client = new (loadIoredis().Redis)(redis.url).on('error', () => {})
  const cache = createCache({ redis: redis.url, ttl: '1h', origin })
  try {
    console.error(`Warming ${count} keys...`)
    await cache.warm(keys, ridethrough.load)
    await Promise.all(keys.map((key) => readThrough(client, key, unprotected.load)))
    const startedAt = performance.now()
    unprotected.traffic.start(callsPerSecond, () => readThrough(client, randomKey(), unprotected.load))
    ridethrough.traffic.start(callsPerSecond, () => cache.getOrLoad(randomKey(), ridethrough.load))

    await sleep(CALM)
    const phases: Phase[] = []
    for (const [index, { title, strike }] of faults.entries()) {
      console.error(`[${index + 1}/${faults.length}] ${title}`)
      const began = performance.now()
      const staleBefore = cache.stats().staleAnswers
      const tallies = { unprotected: unprotected.traffic.nextPhase(), ridethrough: ridethrough.traffic.nextPhase() }
      await strike(redis)
      await sleep(RECOVERY)
      const outcomeOf = (side: (typeof SIDES)[number]) =>
        Object.assign(tallies[side], {
          busiestSecond: busiestSecond(sides[side].traffic.queryTimes.filter((time) => time >= began)),
          stale: side === 'ridethrough' ? cache.stats().staleAnswers - staleBefore : 0,
        })
      phases.push({
        fault: title,
        at: began - startedAt,
        unprotected: outcomeOf('unprotected'),
        ridethrough: outcomeOf('ridethrough'),
      })
    }
    const endedAt = performance.now()
    await Promise.all(SIDES.map((side) => sides[side].traffic.stop()))
    const clean = phases.every(
      ({ ridethrough: ours }) =>
        ours.hung === 0 && ours.busiestSecond <= origin.perSecond && ours.mostQueriesAtOnce <= origin.concurrency,
    )
    const series = {
      unprotected: unprotected.traffic.series(startedAt, endedAt),
      ridethrough: ridethrough.traffic.series(startedAt, endedAt),
    }
    return { ...WORKLOAD, clean, phases, series }
  } finally {
    await Promise.all(SIDES.map((side) => sides[side].traffic.stop()))
    client.disconnect()
    await Promise.all([cache.close(), unprotected.pool.end(), ridethrough.pool.end()])
  }
}
