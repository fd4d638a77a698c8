import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, it } from 'vitest'
import { waitUntil } from '../../src/lab/wait.js'
import { useCluster } from '../contract/stage.js'
import { DATABASES } from './databases.js'

const QUEUE = 10_000
const POOLS = 50
const POOL_SIZE = 3
/** Each pool also has a monitor on each node. */
const STEADY = POOLS * (POOL_SIZE + 1)
/** One spare for each pool, whose monitor dials again when its node is slow, and a few for the superuser. */
const MAX_CONNECTIONS = STEADY + POOLS + 10

describe.each(Object.entries(DATABASES))('crowds on %s', (_, { driver, settings, sessions, turnedAway }) => {
  const stage = useCluster(driver, { settings: { ...settings, max_connections: MAX_CONNECTIONS } })

  it('lets 10,000 callers wait out an outage, and refuses the next at once', async () => {
    const { insert, tokens } = await stage.table()
    const pool = stage.pool()
    await pool.query(insert, ['before'])
    await stage.cluster.primary.kill()
    await waitUntil('the outage to show', () => pool.stats().state === 'down')

    let settled = 0
    const refused = []
    const isWrite = (index) => index % 20 === 0
    const calls = Array.from({ length: QUEUE + 500 }, (_, index) =>
      (isWrite(index) ? pool.query(insert, [`t${index}`]) : pool.query(`SELECT ${index} AS n`))
        .catch((error) => void refused.push([index, error.name, error.committed]))
        .finally(() => settled++),
    )
    await nextTurn()
    const admitted = calls.length - refused.length
    expect(admitted).toBeGreaterThanOrEqual(QUEUE)
    expect(admitted).toBeLessThanOrEqual(QUEUE + pool.stats().max)
    expect(refused).toEqual(refused.map((_, place) => [admitted + place, 'QueueFullError', false]))

    // Callers that have since been given one of the pool's sessions have made room for as many.
    await sleep(300)
    expect(pool.stats().waiting).toBeLessThanOrEqual(QUEUE)
    expect(settled).toBe(refused.length)

    await stage.cluster.standby.promote()
    const results = (await Promise.all(calls)).slice(0, admitted)
    expect(results).toEqual(results.map((_, index) => [isWrite(index) ? { count: 1 } : { n: index }]))
    const written = results.flatMap((_, index) => (isWrite(index) ? `t${index}` : []))
    expect((await tokens()).toSorted()).toEqual(['before', ...written].toSorted())
  })

  it('keeps 50 pools that recover together within one spare connection each', { timeout: 180_000 }, async () => {
    const { cluster } = stage
    const { insert, tokens } = await stage.table()
    const pools = []
    let written = 0
    const fill = (pool) => Promise.all(Array.from({ length: POOL_SIZE }, () => pool.query(insert, [`t${written++}`])))
    for (let index = 0; index < POOLS; index++) {
      // Pools that differ in their deadline share nothing, like those of separate processes.
      pools.push(stage.pool({ max: POOL_SIZE, failover: { deadline: 90_000 + index } }))
      await fill(pools[index])
    }
    await Promise.all(pools.map(fill))
    expect((await cluster.primary.query(sessions)).length).toBeGreaterThanOrEqual(STEADY)

    async function through(what, begin, end) {
      await begin()
      const recovered = Promise.all(pools.map(fill))
      await sleep(1500)
      await end()
      await recovered
      expect.soft(await turnedAway(cluster.primary), what).toBe(0)
    }
    const freeze = () => cluster.primary.freeze()
    await through('a stall', freeze, () => cluster.primary.thaw())
    await through('a failover', freeze, () => cluster.standby.promote())
    await through(
      'a restart',
      () => cluster.primary.kill(),
      () => cluster.primary.restart(),
    )
    expect(await tokens()).toHaveLength(written)
  })
})
