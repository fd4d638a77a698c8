import { expect, it } from 'vitest'
import { OptionError, RidethroughError } from './errors.js'
import { checkChoice, checkCount, checkKeys, checkNumber, checkType } from './options.js'

it('gives an option error a name, a code and the option', () => {
  const error = new OptionError('pool.max', 'is wrong')
  expect(error).toBeInstanceOf(RidethroughError)
  expect(error).toMatchObject({ name: 'OptionError', code: 'RT_BAD_OPTION', message: 'pool.max is wrong' })
})

it('names an unknown key and lists the known ones', () => {
  expect(() => checkKeys('pool', { mx: 1 }, ['max', 'min'])).toThrow('pool.mx is not an option. Known: max, min')
  for (const value of [null, [], 'max']) expect(() => checkKeys('pool', value, [])).toThrow('pool must be an object')
})

it('accepts the edges of a range and nothing beyond', () => {
  expect([checkNumber('n', 0, 0, 1), checkNumber('n', 1, 0, 1), checkCount('n', Infinity)]).toEqual([0, 1, Infinity])
  for (const value of [-0.1, 1.1, Number.NaN, '1']) expect(() => checkNumber('n', value, 0, 1)).toThrow(OptionError)
  for (const value of [0, 1.5, Number.NaN, '1']) expect(() => checkCount('n', value)).toThrow(OptionError)
})

it('never echoes a string, which may be a secret', () => {
  expect(() => checkChoice('mode', 'hunter2', ['a', 'b'])).toThrow(/^mode must be one of "a", "b"$/)
  expect(() => checkType('hook', 'hunter2', 'function')).toThrow(/^hook must be a function, got a string$/)
})
