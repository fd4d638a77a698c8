import { afterEach, beforeEach, expect, it, vi } from 'vitest'
import { Heartbeat } from './heartbeat.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

function watch(misses: number, answers = false) {
  const start = performance.now()
  const log: string[] = []
  const note = (what: string) => log.push(`${what} ${Math.floor((performance.now() - start) / 10) * 10}`)
  const heartbeat: Heartbeat = new Heartbeat({
    interval: 400,
    misses,
    ping: () => note('ping') && answers && heartbeat.alive(),
    onLate: () => note('late'),
    onDead: () => note('dead'),
  })
  return { heartbeat, log }
}

it('pings into silence, reports a late answer, and declares death once', () => {
  const { log } = watch(3)
  vi.advanceTimersByTime(9000)
  expect(log).toEqual(['ping 400', 'late 800', 'ping 800', 'dead 1200'])
  expect(vi.getTimerCount()).toBe(0)
})

it('gives a ping time for its answer even with one miss', () => {
  const [silent, healthy] = [watch(1), watch(1, true)]
  vi.advanceTimersByTime(1500)
  expect(silent.log).toEqual(['ping 400', 'dead 600'])
  expect(healthy.log).toEqual(['ping 400', 'ping 900', 'ping 1400'])
})

it('never pings a peer that keeps talking', () => {
  const { heartbeat, log } = watch(3)
  setInterval(() => heartbeat.alive(), 390)
  vi.advanceTimersByTime(60_000)
  expect(log).toEqual([])
})

it.each([1, 2, 3, 5])('declares death after %d intervals of silence, and before one more', (misses) => {
  for (const lastHeard of [2, 50, 99, 102, 399]) {
    const { heartbeat, log } = watch(misses)
    vi.advanceTimersByTime(lastHeard)
    heartbeat.alive()
    vi.advanceTimersByTime(400 * misses - 1)
    expect(log.join()).not.toContain('dead')
    vi.advanceTimersByTime(400)
    expect(log.at(-1)).toContain('dead')
  }
})

it('says nothing after stop', () => {
  const { heartbeat, log } = watch(3)
  heartbeat.stop()
  vi.advanceTimersByTime(9000)
  expect(log).toEqual([])
})

it('does not take a blocked event loop for misses', async () => {
  vi.useRealTimers()
  const verdict = new Promise((resolve) => {
    const heartbeat: Heartbeat = new Heartbeat({
      interval: 8,
      ping: () => resolve(heartbeat.stop() ?? 'ping'),
      onDead: () => resolve('dead'),
    })
  })
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100)
  expect(await verdict).toBe('ping')
})

it.each([{ interval: 0 }, { misses: 0 }, { ping: undefined }])('refuses %j by name', (options) => {
  const start = () => new Heartbeat({ ping() {}, onDead() {}, ...options } as never)
  expect(start).toThrow(`heartbeat.${Object.keys(options)[0]} `)
})
