import fc from 'fast-check'
import { expect, it } from 'vitest'
import { waitUntil } from '../lab/wait.js'
import { audit, isClean } from './audit.js'
import { timeSeries } from './series.js'
import { type Order, Workload, type WorkloadLog } from './workload.js'

function logOf(
  ...orders: [writer: number, outcome: Order['outcome'], startedAt: number, endedAt?: number][]
): WorkloadLog {
  return {
    writers: 2,
    startedAt: 0,
    endedAt: 300,
    errorKinds: {},
    hitLimit: false,
    orders: orders.map(([writer, outcome, startedAt, endedAt], n) => ({
      token: `${n}`,
      writer,
      outcome,
      startedAt,
      endedAt,
    })),
  }
}

it('counts what a faulty client did, whatever the mix', async () => {
  const act = fc.record({ copies: fc.nat(3), answer: fc.constantFrom('yes', 'no', 'never') })
  const property = fc.asyncProperty(fc.array(act, { minLength: 1, maxLength: 30 }), async (acts) => {
    const table: string[] = ['from another run', 'from another run']
    const script = [...acts]
    const write = async (token: string) => {
      const { copies, answer } = script.shift() as (typeof acts)[0]
      table.push(...Array(copies).fill(token))
      if (answer === 'no') throw new Error('refused')
      if (answer === 'never') await new Promise(() => {})
    }
    const workload = new Workload(write, { writers: 40, maxOrders: acts.length })
    const count = (test: (one: (typeof acts)[0]) => boolean) => acts.filter(test).length
    expect(audit(await workload.finish(1), table)).toMatchObject({
      acknowledged: count((one) => one.answer === 'yes'),
      errors: count((one) => one.answer === 'no'),
      hung: count((one) => one.answer === 'never'),
      lost: count((one) => one.answer === 'yes' && one.copies === 0),
      failedButCommitted: count((one) => one.answer === 'no' && one.copies > 0),
      duplicated: count((one) => one.copies === 2) + 2 * count((one) => one.copies === 3),
    })
  })
  await fc.assert(property, { seed: 1, numRuns: 50 })
})

it('measures lag to the first write of the last writer to recover', () => {
  const log = logOf(
    [0, 'acknowledged', 0, 10],
    [1, 'failed', 0, 105],
    [0, 'acknowledged', 10, 110],
    [1, 'acknowledged', 105, 140],
    [0, 'acknowledged', 110, 200],
  )
  expect(audit(log, [], 100)).toMatchObject({ lag: 40, longestStall: 140 })
  expect(audit(log, [], 150).lag).toBeNull()
  expect(audit(log, []).lag).toBeNull()
})

it('does not call a run clean that wrote nothing', () => {
  expect(isClean(audit(logOf(), []))).toBe(false)
  expect(isClean(audit(logOf([0, 'acknowledged', 0, 1]), ['0']))).toBe(true)
})

it('shows an outage as a gap in the series, and keeps a long series short', () => {
  const log = logOf(
    [0, 'acknowledged', 0, 10],
    [1, 'failed', 0, 150],
    [0, 'acknowledged', 10, 250],
    [1, 'pending', 150],
  )
  expect(timeSeries(log)).toEqual([
    { at: 0, perSecond: 10, errors: 0, medianLatency: 10, worstLatency: 10 },
    { at: 100, perSecond: 0, errors: 1, medianLatency: null, worstLatency: null },
    { at: 200, perSecond: 10, errors: 0, medianLatency: 240, worstLatency: 240 },
  ])
  expect(timeSeries({ ...log, endedAt: 3_600_000 })).toHaveLength(600)
})

it('ends by itself at its limits', async () => {
  for (const [limit, orders] of [
    [{ maxOrders: 100 }, 100],
    [{ maxDuration: 0 }, 0],
  ] as const) {
    const workload = new Workload(async () => {}, limit)
    await waitUntil('the limit', () => !workload.running)
    const log = await workload.finish(1000)
    expect([log.hitLimit, log.orders.length]).toEqual([true, orders])
  }
})
