import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { waitUntil } from '../../src/lab/wait.js'
import type { Driver } from './driver.js'
import { byHand, uniqueName, useCluster } from './stage.js'

const SEED = Number(process.env.SEED ?? 20270104)
const RUNS = Number(process.env.RUNS ?? 25)
const REFUSED = new Error('refused by the application')

/** Each writes its tokens, and resolves with those that must then be stored. */
const ways = (driver: Driver) => {
  const each = (insert, tokens) => async (query) => {
    for (const token of tokens) await query(insert, [token])
    return tokens
  }
  return {
    count: ({ pool, insert }, [token]) => pool.query(insert, [token]).then(([{ count }]) => Array(count).fill(token)),
    returning: ({ pool, name }, [token]) => pool.query(driver.sql.insertReturning(name), [token]).then(() => [token]),
    read: ({ pool, name }) => pool.query(`SELECT count(*) FROM ${name}`).then(() => []),
    transaction: ({ pool, insert }, tokens) => pool.transaction(each(insert, tokens)),
    byHand: ({ pool, insert }, tokens) => byHand(pool, each(insert, tokens)),
    async keyedTwice({ pool, insert }, tokens) {
      const options = { idempotencyKey: uniqueName('key') }
      await pool.transaction(each(insert, tokens), options)
      return pool.transaction(each(insert, ['repeated']), options)
    },
    savepoint: ({ pool, insert }, [kept, ...undone]) =>
      byHand(pool, async (query) => {
        await query(insert, [kept])
        await query('SAVEPOINT s')
        await each(insert, undone)(query)
        await query('ROLLBACK TO SAVEPOINT s')
        return [kept]
      }),
    async rolledBack({ pool, insert }, tokens) {
      const refuse = (query) => each(insert, tokens)(query).then(() => Promise.reject(REFUSED))
      await expect(byHand(pool, refuse)).rejects.toBe(REFUSED)
      return []
    },
  }
}

/** Whatever request comes up is struck: the callers', a handshake, a probe, a replay or a fence. */
async function strike(proxy, schedule, late) {
  for (const [skip, fault] of schedule) {
    let passed = 0
    const isDue = () => passed++ >= skip
    if (fault === 'reply lost') await proxy.dropNextReply(isDue)
    else {
      const connection = await proxy.holdNextRequest(isDue)
      if (fault === 'request late') connection.resetClient()
      else if (fault === 'request lost') connection.reset()
      else proxy.resetAll()
      late.push(connection)
    }
    if (late.length > 2) late.shift().release()
  }
}

export function describeSchedules(driver: Driver) {
  describe('random fault schedules', () => {
    const stage = useCluster(driver)
    const WAYS = ways(driver)
    const calls = fc.array(fc.tuple(fc.constantFrom(...Object.keys(WAYS)), fc.integer({ min: 1, max: 3 })), {
      minLength: 3,
      maxLength: 6,
    })
    const faults = fc.constantFrom('reply lost', 'request lost', 'request late', 'all reset')
    const schedules = fc.array(fc.tuple(fc.nat(12), faults), { minLength: 4, maxLength: 10 })

    it('store each acknowledged write once and nothing else, with no error', { timeout: 20_000 * RUNS }, async () => {
      let recoveries = 0
      const property = fc.asyncProperty(fc.tuple(calls, calls, calls), schedules, async (callers, schedule) => {
        const set = await stage.warm({ max: 2 })
        const late = []
        void strike(set.proxy, schedule, late)
        const expected = []
        let next = 1000
        const caller = async (list) => {
          for (const [way, size] of list) {
            expected.push(
              ...(await WAYS[way](
                set,
                Array.from({ length: size }, () => `t${next++}`),
              )),
            )
          }
        }
        await Promise.all(callers.map(caller))
        const { retries, commitsResolved, commitsLost } = set.pool.stats()
        recoveries += retries + commitsResolved
        await set.pool.end()
        for (const connection of late) connection.release()
        await waitUntil('late requests to arrive', () => late.every((one) => one.serverSidePort === undefined))
        expect([await set.tokens(), commitsLost]).toEqual([expected.toSorted(), 0])
      })
      await fc.assert(property, { seed: SEED, numRuns: RUNS, endOnFailure: true })
      expect(recoveries).toBeGreaterThan(RUNS)
    })
  })
}
