import { afterEach, expect, it, vi } from 'vitest'
import { awakeTimeout } from './awake-timer.js'

afterEach(() => void vi.useRealTimers())

it.each([1, 10, 1001, 45_000])('fires once after %d ms', (millis) => {
  vi.useFakeTimers()
  const fired = vi.fn()
  awakeTimeout(millis, fired)
  vi.advanceTimersByTime(millis - 1)
  expect(fired).not.toHaveBeenCalled()
  vi.advanceTimersByTime(2)
  expect([fired.mock.calls.length, vi.getTimerCount()]).toEqual([1, 0])
})

it('does not count the time for which the event loop was blocked', async () => {
  const order: string[] = []
  const fired = new Promise((resolve) => awakeTimeout(40, () => resolve(order.push('timeout')), { ref: true }))
  setTimeout(() => order.push('answer'), 60)
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100)
  await fired
  expect(order).toEqual(['answer', 'timeout'])
})

it('can still be cancelled by input that is read in its last turn of the loop', () => {
  vi.useFakeTimers()
  const fired = vi.fn()
  const timer = awakeTimeout(1, fired)
  setTimeout(() => timer.cancel(), 1)
  vi.runAllTimers()
  expect(fired).not.toHaveBeenCalled()
})

it('keeps the process alive only when asked to', () => {
  const timers = () => process.getActiveResourcesInfo().filter((name) => name === 'Timeout').length
  const before = timers()
  const started = [awakeTimeout(1000, () => {}), awakeTimeout(1000, () => {}, { ref: true })]
  expect(timers()).toBe(before + 1)
  for (const timer of started) timer.cancel()
})
