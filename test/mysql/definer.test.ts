import { describe, expect, it } from 'vitest'
import { waitUntil } from '../../src/lab/wait.js'
import { useCluster } from '../contract/stage.js'
import { driver } from './driver.js'

const QUICK = { heartbeat: { interval: 100, misses: 3 } }

describe("a statement inside another user's trigger, which hides its thread", () => {
  const stage = useCluster(driver)

  async function slowInserts() {
    const warm = await stage.warm({ failover: QUICK })
    await stage.cluster.primary.query(`ALTER TABLE ${warm.name} ADD UNIQUE (token);
      CREATE TRIGGER ${warm.name} AFTER INSERT ON ${warm.name} FOR EACH ROW DO SLEEP(1)`)
    return warm
  }

  it('is not taken for a silent socket', async () => {
    const { pool, insert, tokens } = await slowInserts()
    await pool.query(insert, ['a'])
    expect(await tokens()).toEqual(['a'])
    expect(pool.stats().retries).toBe(0)
  })

  it('is ended once it comes out, if its socket was lost meanwhile', async () => {
    const { pool, proxy, insert, tokens } = await slowInserts()
    const written = pool.query(insert, ['a'])
    const sleeping = "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'"
    await waitUntil('the trigger to run', async () => (await stage.cluster.primary.query(sleeping)).length)
    for (const connection of proxy.connections) {
      connection.silence()
      connection.resetClient()
    }
    await written
    expect(await tokens()).toEqual(['a'])
  })
})
