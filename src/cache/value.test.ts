import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { createEntry, formatEntry, parseEntry } from './entry.js'
import { DEFAULT_LIFETIMES, parseLifetimes, schedule } from './lifetimes.js'
import { encodeValue, handOut } from './value.js'

const TIMES = { refreshAt: 1100, freshUntil: 1200, serveUntil: 1300, keepUntil: Infinity }

function format(value: unknown) {
  return formatEntry(createEntry(value, 0, TIMES, 'abc', ['t'], []), ['v1'], encodeValue(value, Infinity), 1000)
}

function roundTrip(value: unknown) {
  return parseEntry(format(value), [])?.entry.value
}

const anything = fc.anything({
  withBigInt: true,
  withDate: true,
  withMap: true,
  withSet: true,
  withUnicodeString: true,
})

describe('a stored value', () => {
  it('comes back as it went in', () => {
    fc.assert(
      fc.property(anything, (value) => {
        expect(handOut(roundTrip(value))).toEqual(value)
        expect(encodeValue(value, Infinity).copy).toStrictEqual(roundTrip(value))
      }),
      { seed: 1, numRuns: 500 },
    )
  })

  it('keeps binary data, odd numbers and arrays that look like type codes', () => {
    const value = { buffer: Buffer.from([0, 255]), bytes: Uint8Array.of(1), odd: [-0, NaN, -Infinity], code: ['D', 5] }
    expect(handOut(roundTrip(value))).toStrictEqual(value)
  })

  it('keeps a field named __proto__ as a field', () => {
    const value = Object.assign(JSON.parse('{"__proto__":{"admin":true}}'), { at: new Date(1) })
    const copy = handOut(roundTrip(value)) as { admin?: boolean }
    expect(Object.keys(copy)).toEqual(['__proto__', 'at'])
    expect(copy.admin).toBeUndefined()
  })

  it('cannot be changed through what a caller was given', () => {
    const make = () => ({ rows: [{ at: new Date(5), data: Buffer.from('a'), seen: new Set([1]) }], plain: { n: 1 } })
    const held = roundTrip(make())
    const given = handOut(held) as ReturnType<typeof make>
    given.rows[0]?.at.setTime(0)
    given.rows[0]?.data.fill(0)
    given.rows[0]?.seen.clear()
    expect(() => given.rows.pop()).toThrow(TypeError)
    expect(() => given.plain.n++).toThrow(TypeError)
    expect(handOut(held)).toEqual(make())
  })

  it('is refused, with the cause, if it would not come back the same', () => {
    const circular: unknown[] = []
    circular.push(circular, circular)
    expect(() => encodeValue({ url: new URL('http://a') }, 100)).toThrow('an instance of URL')
    expect(() => encodeValue([() => 1], 100)).toThrow('a function')
    expect(() => encodeValue(circular, 100)).toThrow('circular')
    expect(() => encodeValue('é'.repeat(50), 100)).toThrow('takes 102 bytes')
  })
})

describe('an entry', () => {
  it('has the layout of format 1', () => {
    expect(format({ n: 1n })).toBe('["rt1","abc",1000,100,200,300,null,1,{"n":["I","1"]},["t"],["v1"]]')
    expect(parseEntry(format(1), [])?.entry).toMatchObject({ ...TIMES, writeId: 'abc', tags: ['t'] })
  })

  it('is a miss when cut short, foreign or of another format', () => {
    const text = format({ name: 'Ada', at: new Date(0) })
    for (let length = 0; length < text.length; length++) expect(parseEntry(text.slice(0, length), [])).toBeUndefined()
    expect(parseEntry(text.replace('rt1', 'rt2'), [])).toBeUndefined()
    fc.assert(
      fc.property(fc.oneof(fc.json(), fc.string()), (foreign) => parseEntry(foreign, []) === undefined),
      { seed: 2 },
    )
  })
})

describe('jitter', () => {
  const lives = (options: object) =>
    [0, 1].map((draw) => schedule(parseLifetimes('x', options, DEFAULT_LIFETIMES), false, 0, draw).freshUntil)

  it('adds up to a tenth by default, or a given share or span', () => {
    expect(lives({ ttl: '1h' })).toEqual([3_600_000, 3_960_000])
    expect(lives({ ttl: '1h', jitter: 0.5 })).toEqual([3_600_000, 5_400_000])
    expect(lives({ ttl: '1h', jitter: '10m' })).toEqual([3_600_000, 4_200_000])
  })
})
