import { getEventListeners } from 'node:events'
import { afterEach, beforeEach, expect, it, vi } from 'vitest'
import { type Attempt, type RetryOptions, RetryPolicy, retry } from './retry.js'
import { RetryBudget } from './retry-budget.js'
import { sleep } from './sleep.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

const backoff = { base: 100, jitter: 'none' } as const

/** Retries work that always fails. Gives the time of each attempt and the final error. */
async function failing(options: RetryOptions) {
  const start = performance.now()
  const times: number[] = []
  const work = ({ attempt }: Attempt) => {
    times.push(performance.now() - start)
    throw `failure ${attempt}`
  }
  const outcome = retry(work, { backoff, ...options }).catch((error) => error)
  await vi.runAllTimersAsync()
  return { times, error: await outcome }
}

it('returns the first success', async () => {
  const work = vi.fn().mockRejectedValueOnce('once').mockResolvedValue('done')
  const onRetry = vi.fn()
  const outcome = retry(work, { backoff, onRetry })
  await vi.runAllTimersAsync()
  expect(await outcome).toBe('done')
  expect(onRetry.mock.calls).toEqual([[{ error: 'once', attempt: 1, delay: 100 }]])
})

it('makes three attempts by default, and throws the last error itself', async () => {
  expect(await failing({})).toEqual({ times: [0, 100, 300], error: 'failure 3' })
  expect(await failing({ attempts: 1 })).toEqual({ times: [0], error: 'failure 1' })
})

it('retries until the deadline, and starts no wait that would pass it', async () => {
  const start = performance.now()
  expect(await failing({ deadline: '1s' })).toEqual({ times: [0, 100, 300, 700], error: 'failure 4' })
  expect(performance.now() - start).toBe(700)
})

it('starts no attempt after a deadline that passed during onRetry', async () => {
  expect((await failing({ deadline: 500, onRetry: () => sleep(1000) })).times).toEqual([0])
})

it('stops at an error that the filter refuses, even an async filter', async () => {
  expect((await failing({ attempts: 9, retryIf: async (error) => error === 'failure 1' })).error).toBe('failure 2')
})

it('stops waiting as soon as its signal aborts, and never starts on an aborted one', async () => {
  const controller = new AbortController()
  setTimeout(() => controller.abort('stop'), 150)
  expect(await failing({ attempts: 9, signal: controller.signal })).toEqual({ times: [0, 100], error: 'stop' })
  expect(await failing({ signal: controller.signal })).toEqual({ times: [], error: 'stop' })
})

it('tells a running attempt of the deadline and of an abort', async () => {
  const policy = new RetryPolicy({ deadline: 500 })
  const controller = new AbortController()
  const hang = ({ signal }: Attempt) => sleep(60_000, signal)
  const outcomes = Promise.allSettled([policy.run(hang), policy.run(hang, { signal: controller.signal })])
  controller.abort('stop')
  await vi.advanceTimersByTimeAsync(500)
  expect(await outcomes).toMatchObject([{ reason: { name: 'TimeoutError' } }, { reason: 'stop' }])
})

it('never abandons an attempt, which may be a write that succeeds', async () => {
  const outcome = retry(() => sleep(1000).then(() => 'written'), { deadline: 100 })
  await vi.runAllTimersAsync()
  expect(await outcome).toBe('written')
})

it('leaves no timer or listener, whenever the attempt asked for its signal', async () => {
  const { signal } = new AbortController()
  const policy = new RetryPolicy({ deadline: '1m', signal })
  await policy.run((attempt) => attempt.signal)
  await policy.run((attempt) => Promise.resolve().then(() => attempt.signal))
  expect((await policy.run((attempt) => attempt)).signal.aborted).toBe(false)
  await vi.advanceTimersByTimeAsync(0)
  expect([vi.getTimerCount(), getEventListeners(signal, 'abort')]).toEqual([0, []])
})

it('holds retries to their share of the calls', async () => {
  const budget = new RetryBudget({ ratio: 0.1, perSecond: 0, burst: 5 })
  let attempts = 0
  for (let call = 0; call < 101; call++) attempts += (await failing({ budget })).times.length
  expect(attempts).toBe(101 + 5 + 10)
})

it('refills a spent budget with time alone', () => {
  const budget = new RetryBudget({ perSecond: 2, burst: 1 })
  expect([budget.withdraw(), budget.withdraw()]).toEqual([true, false])
  vi.advanceTimersByTime(5000)
  expect([budget.withdraw(), budget.withdraw()]).toEqual([true, false])
})

it.each([{ attempts: 0 }, { deadline: '5' }, { signal: {} }, { budget: {} }, { retries: 3 }])(
  'refuses %j before any attempt',
  async (options) => {
    const { times, error } = await failing(options as never)
    expect([times, error.option]).toEqual([[], `retry.${Object.keys(options)[0]}`])
  },
)
