import { getEventListeners } from 'node:events'
import { afterEach, beforeEach, expect, it, vi } from 'vitest'
import { sleep } from './sleep.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

it('wakes on time, and leaves no listener on its signal', async () => {
  const { signal } = new AbortController()
  const woke = vi.fn()
  void sleep(100, signal).then(woke)
  await vi.advanceTimersByTimeAsync(99)
  expect(woke).not.toHaveBeenCalled()
  await vi.advanceTimersByTimeAsync(1)
  expect(woke).toHaveBeenCalled()
  expect(getEventListeners(signal, 'abort')).toEqual([])
})

it('rejects every sleeper with the reason, through one listener', async () => {
  const controller = new AbortController()
  const sleepers = Array.from({ length: 50 }, () => sleep(100, controller.signal).catch((reason) => reason))
  expect(getEventListeners(controller.signal, 'abort')).toHaveLength(1)
  controller.abort('stop')
  expect(await Promise.all(sleepers)).toEqual(Array(50).fill('stop'))
  await expect(sleep(100, controller.signal)).rejects.toBe('stop')
  expect(vi.getTimerCount()).toBe(0)
})
