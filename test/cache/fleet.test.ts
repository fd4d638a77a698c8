import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest'
import { keys, newPrefix, PATIENT } from './helpers.js'
import { ORIGIN, storm } from './storm.js'
import { DEPLOYMENTS, type Deployment, Worker } from './workers.js'

let workers: [Worker, Worker, Worker, Worker]
const deployments = new Map<string, Deployment>()

beforeAll(async () => {
  const starts = Object.entries(DEPLOYMENTS).map(async ([name, start]) => deployments.set(name, await start()))
  workers = await Promise.all([Worker.start(), Worker.start(), Worker.start(), Worker.start()])
  await Promise.all(starts)
})
afterAll(async () => {
  for (const worker of workers) worker.kill()
  await Promise.all([...deployments.values()].map((deployment) => deployment.stop()))
})

async function join(name: string, members: readonly Worker[], more: object = {}) {
  const options = { redis: deployments.get(name)?.redis, prefix: newPrefix(), ...PATIENT, ...more }
  await Promise.all(members.map((worker) => worker.call('open', options, 1)))
}

it('takes over the load of a process that died', async () => {
  const doomed = await Worker.start()
  onTestFinished(() => doomed.kill())
  await join('one server', [doomed, workers[0]], { leaseTtl: 500 })
  await doomed.call('startLoad', 'k')
  const waiting = workers[0].call('burst', 'k', 10)
  doomed.kill()
  expect(await waiting).toEqual({ loads: 1, values: [`from ${workers[0].child.pid}`] })
})

describe.each(Object.keys(DEPLOYMENTS))('separate processes on %s', (name) => {
  it('load a cold key once for 4 × 500 calls', async () => {
    await join(name, workers)
    const results = await Promise.all(workers.map((worker) => worker.call('burst', 'cold', 500)))
    expect(results.map(({ loads }) => loads).sort()).toEqual([0, 0, 0, 1])
    expect(new Set(results.flatMap(({ values }) => values)).size).toBe(1)
  })

  it.each(['delete', 'set', 'invalidateTag'] as const)('cache a value overtaken by %s 0 times in 100', async (how) => {
    const [loader, writer, reader] = workers
    await join(name, [loader, writer, reader], { origin: { concurrency: 100, perSecond: Infinity } })
    const race = async (key: string) => {
      await loader.call('startLoad', key)
      await (how === 'set' ? writer.call('set', key, 'new') : writer.call(how, key))
      await loader.call('finishLoad', key, 'old')
      return reader.call('get', key)
    }
    const expected = Array(100).fill(how === 'set' ? 'new' : undefined)
    expect(await Promise.all(keys(100).map(race))).toEqual(expected)
    await expect
      .poll(() => Promise.all(keys(100).map((key) => loader.call('get', key))), { timeout: 10_000 })
      .toEqual(expected)
  })

  it('keep to the limits, settle every call and undo no delete while Redis is flushed, frozen and killed', {
    timeout: 120_000,
  }, async () => {
    const result = await storm(deployments.get(name) as Deployment, workers, { redisTimeout: 600 })
    expect(result.otherErrors).toEqual([])
    expect(result.busiestSecond).toBeLessThanOrEqual(ORIGIN.perSecond)
    expect(result.mostLoaders).toBeLessThanOrEqual(ORIGIN.concurrency)
    expect(result.refused).toBeGreaterThan(0)
    expect(result.cameBack).toBe(0)
    expect(result.replayed).toBeGreaterThan(0)
    // One dead shard leaves the others in use.
    expect(result.confirmedWhileFrozen > 0).toBe(name === 'Cluster')
    await Promise.all(workers.map((worker) => worker.call('close')))
    await deployments.get(name)?.stop()
  })
})
