import { execFile } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { inspect, promisify } from 'node:util'
import { describe, expect, it } from 'vitest'
import { waitUntil } from '../../src/lab/wait.js'
import type { Driver } from './driver.js'
import { failure, useCluster } from './stage.js'

const QUICK = { interval: 100, misses: 3 }

export function describeHealth(driver: Driver) {
  describe('the pool', () => {
    const stage = useCluster(driver)

    it('rolls back a transaction that its borrower left open', async () => {
      const { pool, insert, tokens } = await stage.warm({ max: 1 })
      const connection = await pool.connect()
      await connection.query('BEGIN')
      void connection.query(insert, ['abandoned'])
      connection.release()
      await pool.query(insert, ['next'])
      expect(await tokens()).toEqual(['next'])
    })

    it('commits all or nothing of a transaction that goes on after its release', async () => {
      const { pool, insert, tokens } = await stage.warm({ max: 1 })
      const transfer = async (between) => {
        const connection = await pool.connect()
        await connection.query('BEGIN')
        const debit = connection.query(insert, ['debit'])
        connection.release()
        await debit
        await between()
        await connection.query(insert, ['credit'])
        await connection.query('COMMIT')
      }
      await failure(transfer(() => pool.query('SELECT 1')))
      expect(await tokens()).toEqual([])
      await transfer(() => {})
      expect(await tokens()).toEqual(['credit', 'debit'])
    })

    it('tells a busy pool from a missing primary', async () => {
      const { pool, proxies } = await stage.warm({ max: 1, acquireTimeout: 1500, failover: { name: 'shop' } })
      const connection = await pool.connect()
      const busy = await failure(pool.query('SELECT 1'))
      expect(busy).toMatchObject({ name: 'PoolBusyError', committed: false })
      expect(busy.message).toContain('pool shop: 1 of 1 in use')
      await Promise.all(proxies.map((proxy) => proxy.stop()))
      expect(await failure(pool.query('SELECT 1'))).toMatchObject({ name: 'NoPrimaryError', code: 'ECONNREFUSED' })
      connection.release()
    })

    it('bounds its queue in an outage, opens the circuit at the deadline, and closes it again', async () => {
      const { pool, insert, tokens } = await stage.warm({ max: 2, failover: { deadline: 1000, maxQueue: 10 } })
      await stage.cluster.primary.kill()
      await waitUntil('the outage to show', () => pool.stats().state === 'down')
      const errors = await Promise.all(Array.from({ length: 30 }, () => failure(pool.query(insert, ['a']))))
      const named = (name) => errors.filter((error) => error.name === name && error.committed === false)
      expect([named('NoPrimaryError').length, named('QueueFullError').length]).toEqual([10, 20])
      expect(errors[0].message).toMatch(/no writable node after 1s \(127\.0\.0\.1:.*\)\. Nothing was committed/)
      expect(inspect(errors, { depth: 8 })).not.toContain(stage.cluster.password)
      expect(pool.stats().state).toBe('open')
      const refused = failure(pool.query('SELECT 1')).then(() => 'at once')
      expect(await Promise.race([refused, sleep(900, 'after another deadline')])).toBe('at once')

      const events = []
      pool.on('failover', (event) => events.push(event))
      await stage.cluster.standby.promote()
      await waitUntil('the circuit to close', () => events.length > 0)
      await pool.query(insert, ['b'])
      expect(await tokens()).toEqual(['b'])
      expect(events).toEqual([expect.objectContaining({ pool: 'default', diverged: false })])
    })

    it('fails at once on a wrong password, without repeating it', async () => {
      const pool = stage.pool({}, stage.cluster.url.replace(stage.cluster.password, 'hunter2secret'))
      const error = await failure(pool.query('SELECT 1'))
      expect(error).toMatchObject(driver.wrongPassword)
      expect(inspect(error, { depth: 8 })).not.toContain('hunter2secret')
    })

    it('names a bad option at construction', () => {
      const make = (failover) => () => driver.pool(stage.cluster.url, { failover })
      expect(make({ dedline: '5s' })).toThrow('failover.dedline is not an option')
      expect(make({ deadline: 'soon' })).toThrow('failover.deadline')
      expect(make({ heartbeat: { misses: 0 } })).toThrow('failover.heartbeat.misses')
    })

    it('shows where a leaked connection was taken', async () => {
      const pool = stage.pool({ failover: { leakThreshold: 50 } })
      const leak = new Promise((resolve) => pool.on('leak', resolve))
      const forgetfulHandler = () => pool.connect()
      const connection = await forgetfulHandler()
      expect(await leak).toMatchObject({ heldFor: 50, stack: expect.stringContaining('forgetfulHandler') })
      connection.release()
    })

    it('replaces a connection at its lifetime, keeping its settings', async () => {
      const { pool, proxy } = await stage.warm({ max: 1, failover: { maxLifetime: 100 } })
      await pool.query(driver.sql.setVariable('kept'))
      const { connections } = proxy.stats()
      await waitUntil('three replacements', async () => {
        expect(await pool.query(driver.sql.getVariable)).toEqual([{ value: 'kept' }])
        return proxy.stats().connections >= connections + 3
      })
      expect(pool.stats()).toMatchObject({ retries: 0, total: 1 })
    })

    it('checks an idle connection with the test query, and replaces one that is silent', async () => {
      const failover = { validateAfter: 0, testQuery: 'SELECT 4711', heartbeat: QUICK }
      const { pool, proxy, insert, tokens } = await stage.warm({ max: 1, failover })
      const checked = proxy.holdNextRequest('SELECT 4711')
      await pool.query(insert, ['a'])
      await checked
      expect(await tokens()).toEqual(['a'])
    })

    it('notices that one socket went silent while its server is fine', async () => {
      const { pool, proxy } = await stage.warm({ failover: { heartbeat: QUICK } })
      const held = proxy.holdNextRequest('SELECT 42')
      expect(await pool.query('SELECT 42 AS answer')).toEqual([{ answer: 42 }])
      await held
      expect(pool.stats()).toMatchObject({ retries: 1, failovers: 0 })
    })

    it("notices a silent socket though the monitor's is silent too, and others are busy", async () => {
      const { pool, proxy } = await stage.warm({ failover: { heartbeat: QUICK } })
      const earlier = proxy.connections
      const victim = await pool.connect()
      await pool.query('SELECT 1')
      for (const connection of earlier) connection.silence()
      let answer: unknown
      const asked = victim.query('SELECT 42 AS answer').then((rows) => (answer = rows))
      await waitUntil('the answer', async () => (await pool.query('SELECT 1')) && answer, { interval: 1 })
      expect(await asked).toEqual([{ answer: 42 }])
      victim.release()
    })

    it('takes neither a blocked event loop nor a frozen standby for a dead primary', async () => {
      const { pool, insert, tokens } = await stage.warm({ failover: { heartbeat: QUICK } })
      await pool.transaction(async (query) => {
        await query(insert, ['a'])
        const reading = query(driver.sql.sleep(0.05))
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 800)
        await reading
        stage.cluster.standby.freeze()
        await query(driver.sql.sleep(0.6))
        stage.cluster.standby.thaw()
      })
      expect(await tokens()).toEqual(['a'])
      expect(pool.stats()).toMatchObject({ retries: 0, failovers: 0 })
    })

    it('stays with a primary that answers when a rival turns writable, and says so', async () => {
      const { pool } = await stage.warm({ failover: { heartbeat: { interval: 200, misses: 50 } } })
      const { primary } = stage.cluster
      const alarm = new Promise((resolve) => pool.on('splitBrain', resolve))
      await stage.cluster.standby.promote()
      expect(await alarm).toMatchObject({ primary: pool.stats().primary })
      expect(Number((await pool.query(driver.sql.port))[0].port)).toBe(primary.port)
      await primary.kill()
      expect(Number((await pool.query(driver.sql.port))[0].port)).toBe(stage.cluster.primary.port)
    })

    it('follows a single address away from a primary that answers, but waits for its promoted standby', async () => {
      const { cluster } = stage
      const [{ insert, tokens }, { proxy }] = await Promise.all([stage.table(), stage.proxied()])
      const pool = stage.pool({ max: 1 }, cluster.urlFor(proxy.port))
      await pool.query(insert, ['a'])
      const { primary, standby } = cluster
      await standby.promote()
      proxy.retarget(standby.port, 'keep')
      await pool.query(insert, ['b'])
      expect(await tokens()).toEqual(['a', 'b'])
      await primary.kill()
    })

    it('serves those who wait before it ends, and refuses later calls', async () => {
      const { pool, insert, tokens } = await stage.warm({ max: 1 })
      const writes = ['a', 'b', 'c'].map((token) => pool.query(insert, [token]))
      await pool.end()
      await Promise.all(writes)
      await failure(pool.query(insert, ['late']))
      expect(await tokens()).toEqual(['a', 'b', 'c'])
    })
  })

  describe('left alone', () => {
    const stage = useCluster(driver)

    it.concurrent('lets a 10 s query finish on a healthy server', async () => {
      const pool = driver.pool(stage.cluster.url, { failover: { deadline: '2s' } })
      await pool.query(driver.sql.sleep(10))
      expect(pool.stats()).toMatchObject({ retries: 0, failovers: 0, state: 'up' })
      await pool.end()
    })

    it.concurrent('lets the process exit after end(), also in an outage', async () => {
      const source = driver.poolScript(new URL('../../src', import.meta.url).href)
      const run = (url, work) => {
        const script = `${source}\n${work}\nawait pool.end()\nconsole.log(process.getActiveResourcesInfo().join())`
        const options = { env: { ...process.env, URL: url }, timeout: 40_000 }
        return promisify(execFile)(process.execPath, ['--import=tsx', '--input-type=module', '-e', script], options)
      }
      const healthy = "await pool.transaction((tx) => tx.query('SELECT 1')); await pool.replica.query('SELECT 1')"
      const outage = 'await pool.transaction(() => {}, { signal: AbortSignal.timeout(300) }).catch(() => {})'
      const closed = await stage.cluster.sandbox.port()
      const results = [await run(stage.cluster.url, healthy), await run(stage.cluster.urlFor(closed), outage)]
      for (const { stdout, stderr } of results) expect(stdout + stderr).not.toMatch(/Timeout|Error/)
    })
  })
}
