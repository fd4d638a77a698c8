import fc from 'fast-check'
import { expect, it } from 'vitest'
import { type BackoffOptions, backoff, toBackoff } from './backoff.js'

const delays = (options: BackoffOptions) => [1, 2, 3, 4, 5].map(backoff(options).delay)

it('grows by its factor up to its cap', () => {
  expect(delays({ base: '1s', factor: 3, cap: '20s', jitter: 'none' })).toEqual([1000, 3000, 9000, 20_000, 20_000])
})

it('can make the first retry at once, with no jitter', () => {
  const options = { base: 10, jitter: 'additive', spread: 4, random: () => 0.5, immediateFirst: true } as const
  expect(delays(options)).toEqual([0, 12, 22, 42, 82])
})

it.each([
  ['full', 0, 100],
  ['equal', 50, 100],
  ['additive', 100, 200],
] as const)('draws %s jitter from %d to %d', (jitter, low, high) => {
  expect([0, 1].map((draw) => backoff({ jitter, random: () => draw }).delay(1))).toEqual([low, high])
})

it('stays within its cap however many retries there were', () => {
  const property = fc.property(fc.nat(1000), fc.integer({ min: 1, max: 1e9 }), (base, retry) => {
    const delay = backoff({ base, cap: 1000 }).delay(retry)
    return delay >= 0 && delay <= 1000
  })
  fc.assert(property, { seed: 1, examples: [[0, 5000]] })
})

it('fits the default of base or cap to the one that is given', () => {
  expect(delays({ cap: 20, jitter: 'none' })[0]).toBe(20)
  expect(delays({ base: '1m', jitter: 'none' })[4]).toBe(60_000)
})

it('lays settings over defaults, and takes a ready backoff as it is', () => {
  const ready = backoff()
  expect(toBackoff(ready)).toBe(ready)
  expect(toBackoff({ base: 5, jitter: undefined }, { base: 9, jitter: 'none' }).delay(1)).toBe(5)
})

it.each([{ factor: 0.5 }, { jitter: 'some' }, { cap: 1, base: 2 }, { max: 1 }])('refuses %j by name', (options) => {
  expect(() => backoff(options as never)).toThrow(`backoff.${Object.keys(options)[0]} `)
})
