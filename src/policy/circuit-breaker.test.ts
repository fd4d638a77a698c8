import { afterEach, beforeEach, expect, it, vi } from 'vitest'
import { CircuitBreaker } from './circuit-breaker.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

const fail = (breaker: CircuitBreaker, error = 'down') => breaker.run(() => Promise.reject(error)).catch((e) => e)

function cooled(): CircuitBreaker {
  const breaker = new CircuitBreaker({ cooldown: 100, isFailure: (error) => error !== 'not found' })
  breaker.trip()
  vi.advanceTimersByTime(100)
  return breaker
}

it('opens on failures in a row, and then refuses without calling', async () => {
  const breaker = new CircuitBreaker({ failures: 2, cooldown: '1s' })
  await fail(breaker)
  await breaker.run(() => 'fine')
  await fail(breaker)
  expect(breaker.state).toBe('closed')
  await fail(breaker)
  const work = vi.fn()
  await expect(breaker.run(work)).rejects.toMatchObject({ code: 'RT_CIRCUIT_OPEN', cause: 'down', retryAfter: 1000 })
  expect(work).not.toHaveBeenCalled()
})

it('lets one probe through, and closes if it succeeds', () => {
  const breaker = cooled()
  const probe = breaker.ask()
  expect([breaker.state, breaker.ask()]).toEqual(['half-open', 0])
  breaker.succeeded(probe)
  expect(breaker.state).toBe('closed')
})

it('opens for a whole cooldown again if the probe fails', async () => {
  const breaker = cooled()
  await fail(breaker)
  vi.advanceTimersByTime(99)
  expect([breaker.state, breaker.ask()]).toEqual(['open', 0])
})

it('is not held for ever by a probe that hangs, and still heeds a slow one', () => {
  const breaker = cooled()
  const slow = breaker.ask()
  vi.advanceTimersByTime(100)
  expect(breaker.ask()).not.toBe(0)
  breaker.succeeded(slow)
  expect(breaker.state).toBe('closed')
})

it('passes the probe on when its error says nothing about health', async () => {
  const breaker = cooled()
  expect(await fail(breaker, 'not found')).toBe('not found')
  expect(await breaker.run(() => breaker.state)).toBe('half-open')
})

it('ignores calls that began before the last change of state', () => {
  const changes: string[] = []
  const breaker = new CircuitBreaker({ failures: 1, onStateChange: (to, from) => changes.push(`${from} to ${to}`) })
  const old = breaker.ask()
  breaker.failed(breaker.ask())
  breaker.succeeded(old)
  expect(breaker.state).toBe('open')
  breaker.reset()
  breaker.failed(old)
  expect(changes).toEqual(['closed to open', 'open to closed'])
})

it.each([{ failures: 0 }, { cooldown: 0 }, { timeout: 1 }])('refuses %j by name', (options) => {
  expect(() => new CircuitBreaker(options)).toThrow(`breaker.${Object.keys(options)[0]} `)
})
