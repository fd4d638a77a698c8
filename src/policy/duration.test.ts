import { expect, it } from 'vitest'
import { formatDuration, parseDuration, parseTimeout } from './duration.js'

it.each([
  [250, 250],
  ['250ms', 250],
  ['1.5s', 1500],
  [' 5 m ', 300_000],
  ['1h', 3_600_000],
  ['2d', 172_800_000],
])('reads %j as %d ms', (value, millis) => {
  expect(parseDuration('wait', value)).toBe(millis)
})

it.each(['30', '', '-1s', '1h30m', '5S', Number.NaN, -1, null, {}])('refuses %j and names the option', (value) => {
  expect(() => parseDuration('wait', value)).toThrow(expect.objectContaining({ name: 'OptionError', option: 'wait' }))
})

it('refuses a timeout that a timer would fire at once', () => {
  expect(parseTimeout('wait', '24d')).toBe(24 * 86_400_000)
  expect(() => parseTimeout('wait', '25d')).toThrow('wait must be at most 24d')
  expect(() => parseTimeout('wait', Infinity)).toThrow('wait must be at most 24d')
})

it('writes a duration in a unit that is easy to read', () => {
  const written = [0, 999, 1500, 90_000, 120_000, 7_200_000, Infinity].map(formatDuration)
  expect(written).toEqual(['0ms', '999ms', '1.5s', '90s', '2m', '2h', 'Infinity'])
})
