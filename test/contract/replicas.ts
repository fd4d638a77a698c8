import { describe, expect, it, onTestFinished } from 'vitest'
import { startFaultProxy } from '../../src/lab/fault-proxy.js'
import { waitUntil } from '../../src/lab/wait.js'
import type { Driver } from './driver.js'
import { failure, useCluster } from './stage.js'

export function describeReplicas(driver: Driver) {
  describe('pool.replica', () => {
    const stage = useCluster(driver, { standbys: 2 })
    const portOf = async (pool, consistency = 'eventual') =>
      Number((await pool.read(driver.sql.port, [], consistency))[0].port)
    const portsOf = async (pool) => new Set(await Promise.all(Array.from({ length: 6 }, () => portOf(pool))))
    const servedBy = (pool, nodes) =>
      waitUntil(`reads from ${nodes.map(({ name }) => name)}`, async () => {
        const ports = await portsOf(pool)
        return ports.size === nodes.length && nodes.every(({ port }) => ports.has(port))
      })

    it('serves a read that began before the pool was ended', async () => {
      const pool = stage.pool()
      const reading = pool.read('SELECT 7 AS n', [])
      await pool.end()
      expect(await reading).toEqual([{ n: 7 }])
    })

    it('shares reads among standbys, moves them when one dies, and falls back to the primary', async () => {
      const pool = stage.pool()
      const { primary, standbys } = stage.cluster
      await servedBy(pool, standbys)
      const reading = Promise.all([1, 2, 3, 4].map(() => pool.read(driver.sql.sleep(0.3), [], 'eventual')))
      await waitUntil('the reads to start', () => pool.stats().replicaReads >= 10)
      await standbys[0].kill()
      expect(await reading).toHaveLength(4)
      await servedBy(pool, [standbys[1]])
      await standbys[1].kill()
      expect(await portOf(pool)).toBe(primary.port)
      expect(pool.stats().replicaFallbacks).toBeGreaterThan(0)
    })

    it("shows this pool's commits though standbys lag, and skips those that lag too far", async () => {
      const { name, insert } = await stage.table()
      const pool = stage.pool({ failover: { replica: { maxLag: '400ms' } } })
      const { standbys } = stage.cluster
      const count = async () => Number((await pool.read(`SELECT count(*) AS n FROM ${name}`))[0].n)
      await pool.query(insert, ['a'])
      await servedBy(pool, standbys)
      await waitUntil('a standby to serve a consistent read', async () => {
        return (await portOf(pool, 'read-your-writes')) !== stage.cluster.primary.port
      })
      await standbys[1].delayApply(60_000)
      try {
        for (let written = 2; written <= 20; written++) {
          await pool.query(insert, ['a'])
          expect(await count()).toBe(written)
        }
        await servedBy(pool, [standbys[0]])
      } finally {
        await standbys[1].delayApply(0)
      }
      await servedBy(pool, standbys)
    })

    it('leaves a query alone when one address leads to several standbys, unless its own goes silent', async () => {
      const [first, second] = stage.cluster.standbys
      const proxy = await startFaultProxy({ target: first.port })
      onTestFinished(() => proxy.stop())
      const failover = { heartbeat: { interval: 100, misses: 30 } }
      const pool = stage.pool({ failover }, stage.cluster.urlFor(proxy.port))
      const port = async (target) => Number((await target.query(driver.sql.port))[0].port)
      const early = await pool.connect()
      const slow = early.query(driver.sql.sleep(0.5))
      proxy.retarget(second.port, 'keep')
      expect(await port(pool)).toBe(second.port)
      await slow
      expect([await port(early), pool.stats().retries]).toEqual([first.port, 0])
      proxy.retarget(first.port, 'keep')
      void proxy.holdNextRequest(driver.sql.port)
      expect(await port(pool)).toBe(first.port)
      early.release()
    })

    it('never writes, even once its node is promoted', async () => {
      const { name, insert, tokens } = await stage.table()
      const pool = stage.pool()
      await servedBy(pool, stage.cluster.standbys)
      await stage.failOver()
      await pool.query(insert, ['a'])
      expect(await failure(pool.read(insert, ['b']))).toMatchObject({ name: 'UsageError' })
      for (let read = 0; read < 4; read++)
        expect(await pool.read(`SELECT token FROM ${name}`)).toEqual([{ token: 'a' }])
      expect(await tokens()).toEqual(['a'])
    })
  })
}
