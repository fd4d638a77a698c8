import fc from 'fast-check'
import { expect, it } from 'vitest'
import { parseSettings } from './settings.js'
import { INITIAL, type Input, type State, transition } from './state.js'

const rules = (reconnect = {}) => parseSettings('tcp://localhost:1', { reconnect }).reconnect

it('retries at once, then from 1 s doubling to 60 s with up to 1 s of jitter, and gives up after 10 failures', () => {
  for (const draw of [0, 1]) {
    const defaults = rules({ backoff: { random: () => draw } })
    const delays = []
    let state = transition({ name: 'open', failures: 7, retries: 7 }, 'stable-lost', defaults)
    while (state.name === 'waiting') {
      delays.push(state.delay / 1000)
      state = transition(transition(state, 'waited', defaults), 'failed', defaults)
    }
    expect(delays).toEqual([0, ...[1, 2, 4, 8, 16, 32, 60, 60, 60].map((seconds) => seconds + draw)])
    expect(state).toMatchObject({ name: 'gave-up', failures: 10 })
  }
})

it('keeps its promises under any sequence of inputs', () => {
  const often = fc.constantFrom<Input>('connected', 'ready', 'failed', 'waited', 'stable-lost')
  const input = fc.oneof({ arbitrary: often, weight: 12 }, fc.constantFrom<Input>('reconnect', 'close', 'abort'))
  const seen = new Set<string>()
  const property = fc.property(fc.array(input, { maxLength: 150, size: 'max' }), (inputs) => {
    const three = rules({ attempts: 3 })
    let state: State = INITIAL
    let failures = 0
    let immediateRetries = 0
    for (const each of inputs) {
      const before: State = state
      state = transition(before, each, three)
      seen.add(state.name)
      if (each === 'reconnect' || (each === 'stable-lost' && before.name === 'open')) failures = immediateRetries = 0
      else if (state !== before && (state.name === 'waiting' || state.name === 'gave-up')) failures++
      if (state !== before && state.name === 'waiting' && state.delay < 1000) immediateRetries++

      expect(immediateRetries).toBeLessThanOrEqual(1)
      if (each === 'reconnect') expect(state.name).toBe('connecting')
      else if (each === 'close' || each === 'abort' || before.name.startsWith('clos'))
        expect(state.name).toMatch(/^clos/)
      else expect(state.name === 'gave-up').toBe(failures === 3)
      if (state.name === 'open') expect(['handshaking', 'open']).toContain(before.name)
    }
  })
  fc.assert(property, { seed: 6 })
  expect(seen.size).toBe(7)
})
