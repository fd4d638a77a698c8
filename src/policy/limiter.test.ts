import { AsyncLocalStorage } from 'node:async_hooks'
import fc from 'fast-check'
import { afterEach, beforeEach, expect, it, vi } from 'vitest'
import { Limiter } from './limiter.js'
import { sleep } from './sleep.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

/** Gives the time at which each call started, or why it was refused. */
async function starts(limiter: Limiter, calls: number, duration = 0) {
  const start = performance.now()
  const work = async () => {
    const at = performance.now() - start
    if (duration) await sleep(duration)
    return at
  }
  const outcomes = Array.from({ length: calls }, () => limiter.run(work).catch((error) => error.reason))
  await vi.runAllTimersAsync()
  return Promise.all(outcomes)
}

it('runs no more than its concurrency, in order', async () => {
  expect(await starts(new Limiter({ concurrency: 2 }), 5, 10)).toEqual([0, 0, 10, 10, 20])
})

it('spaces calls evenly, and saves up no more than a burst', async () => {
  const limiter = new Limiter({ perSecond: 10, burst: 2 })
  vi.advanceTimersByTime(60_000)
  expect(await starts(limiter, 5)).toEqual([0, 0, 100, 200, 300])
})

it('reaches a rate that is finer than a timer', async () => {
  expect((await starts(new Limiter({ perSecond: 5000 }), 5250)).at(-1)).toBeCloseTo(1000, -1)
})

it('refuses past maxQueue at once, and past maxWait when it ends', async () => {
  const limiter = new Limiter({ concurrency: 1, maxQueue: 2, maxWait: 15 })
  expect(await starts(limiter, 4, 10)).toEqual([0, 10, 'wait-expired', 'queue-full'])
})

it("frees an aborted waiter's place and its timer", async () => {
  const limiter = new Limiter({ concurrency: 1, maxQueue: 1, maxWait: '1m' })
  const controller = new AbortController()
  const work = vi.fn()
  limiter.tryAcquire()
  const waiting = limiter.run(work, { signal: controller.signal })
  controller.abort('stop')
  await expect(waiting).rejects.toBe('stop')
  expect([limiter.queued, vi.getTimerCount()]).toEqual([0, 0])
  limiter.release()
  await expect(limiter.run(work, { signal: controller.signal })).rejects.toBe('stop')
  expect(work).not.toHaveBeenCalled()
})

it('applies new limits to those who already wait, and keeps the old ones if the new are bad', async () => {
  const limiter = new Limiter({ concurrency: 1, perSecond: 1 })
  setTimeout(() => limiter.configure({ concurrency: 3, perSecond: Infinity }), 5)
  expect(await starts(limiter, 4, 100)).toEqual([0, 5, 5, 100])
  expect(() => limiter.configure({ concurrency: 9, maxQueue: -1 })).toThrow('limiter.maxQueue')
  expect(await starts(limiter, 4, 100)).toEqual([0, 0, 0, 100])
})

it("runs a call that waited in its own caller's async context", async () => {
  const storage = new AsyncLocalStorage<number>()
  const limiter = new Limiter({ concurrency: 1 })
  const calls = [1, 2, 3].map((id) => storage.run(id, () => limiter.run(() => storage.getStore())))
  expect(await Promise.all(calls)).toEqual([1, 2, 3])
})

it('settles every call and leaks no slot, whatever fails, aborts or expires', async () => {
  const call = fc.record({ at: fc.nat(50), takes: fc.nat(20), fails: fc.boolean(), abortAfter: fc.nat(60) })
  const property = fc.asyncProperty(fc.array(call, { maxLength: 30, size: 'max' }), async (calls) => {
    const limiter = new Limiter({ concurrency: 3, perSecond: 200, maxQueue: 8, maxWait: 30 })
    let running = 0
    let peak = 0
    const outcomes = Promise.allSettled(
      calls.map(async ({ at, takes, fails, abortAfter }) => {
        await sleep(at)
        const controller = new AbortController()
        setTimeout(() => controller.abort(), abortAfter)
        const work = () => {
          if (fails) throw new Error('at once')
          peak = Math.max(peak, ++running)
          return sleep(takes).then(() => running--)
        }
        return limiter.run(work, { signal: controller.signal })
      }),
    )
    await vi.runAllTimersAsync()
    await outcomes
    expect(peak).toBeLessThanOrEqual(3)
    expect([limiter.active, limiter.queued]).toEqual([0, 0])
  })
  await fc.assert(property, { seed: 1, numRuns: 60 })
})
