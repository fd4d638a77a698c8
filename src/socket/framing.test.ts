import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { ByteBuffer, sizeOf } from './byte-buffer.js'
import type { Codec } from './decoders.js'
import { parseFraming } from './framing.js'

/** Frames that end in a zero byte. Its messages are views of the buffer, as a careless codec's would be. */
const zeroEnded: Codec<Buffer> = {
  encode: (message) => Buffer.concat([message, Buffer.of(0)]),
  decode(buffer) {
    const end = buffer.indexOf(0)
    return end < 0 ? undefined : { message: buffer.subarray(0, end), bytes: end + 1 }
  },
}

function encode(option: unknown, messages: unknown[]): Buffer {
  const framing = parseFraming(option)
  const wire = new ByteBuffer()
  for (const body of messages.map(framing.encode)) framing.frame(body, sizeOf(body), wire)
  return wire.view()
}

function decode(option: unknown, wire: Buffer, sizes: number[], limit = 1e6) {
  const messages: unknown[] = []
  const decoder = parseFraming(option).decoder(limit, (message) => messages.push(message))
  try {
    for (let at = 0, turn = 0; at < wire.length; turn++) {
      const chunk = wire.subarray(at, at + (sizes[turn % sizes.length] as number))
      at += chunk.length
      decoder.push(Buffer.from(chunk))
    }
  } catch (error) {
    return { messages, error: (error as Error).message }
  }
  return { messages, midFrame: decoder.midFrame }
}

const splits = fc.array(fc.oneof(fc.constant(1), fc.integer({ min: 1, max: 700 })), { minLength: 1 })
const line = fc.string({ unit: 'binary' }).map((text) => text.replace(/[\r\n]/g, ''))
const bytes = (maxLength: number, min = 0) => fc.uint8Array({ maxLength, min, size: 'max' }).map((b) => Buffer.from(b))

describe.each<[string, unknown, fc.Arbitrary<string | Buffer>, number]>([
  ['LF lines', 'lines', line, 0],
  ['CRLF lines', { type: 'lines', ending: '\r\n' }, line, 0],
  ['a 4-byte prefix', 'length-prefixed', bytes(300), 0],
  ['a 1-byte prefix', { type: 'length-prefixed', bytes: 1 }, bytes(255), 0],
  ['a little-endian prefix', { type: 'length-prefixed', bytes: 3, endian: 'little' }, bytes(300), 0],
  ["the caller's codec", zeroEnded, bytes(300, 1), 1],
])('%s', (_name, option, message, overhead) => {
  it('gives back every message, wherever the stream is split', () => {
    const property = fc.property(fc.array(message), splits, (messages, sizes) => {
      expect(decode(option, encode(option, messages), sizes)).toEqual({ messages, midFrame: false })
    })
    fc.assert(property, { seed: 6 })
  })

  it('delivers a frame of exactly the limit, and stops at the first one past it', () => {
    const property = fc.property(fc.array(message, { minLength: 1 }), splits, (messages, sizes) => {
      const limit = sizeOf(messages[0] as string) + overhead
      const tooLarge = messages.findIndex((each) => sizeOf(each) + overhead > limit)
      expect(decode(option, encode(option, messages), sizes, limit)).toEqual(
        tooLarge < 0
          ? { messages, midFrame: false }
          : { messages: messages.slice(0, tooLarge), error: expect.stringContaining(`maxFrameBytes (${limit} bytes)`) },
      )
    })
    fc.assert(property, { seed: 6 })
  })
})

it('writes the bytes that other programs expect', () => {
  expect(encode({ type: 'lines', ending: '\r\n' }, ['é', '']).toString('hex')).toBe('c3a90d0a0d0a')
  expect(encode('length-prefixed', ['é']).toString('hex')).toBe('00000002c3a9')
  expect(encode({ type: 'length-prefixed', bytes: 2, endian: 'little' }, ['é']).toString('hex')).toBe('0200c3a9')
})

it('reads mixed line endings and empty lines, and holds an unfinished line', () => {
  const expected = { messages: ['a', '', 'b\rc', ''], midFrame: true }
  expect(decode('lines', Buffer.from('a\r\n\nb\rc\n\r\nd'), [99])).toEqual(expected)
})

it('refuses an endless frame without waiting for its end', () => {
  for (const option of ['lines', 'length-prefixed', zeroEnded]) {
    expect(decode(option, Buffer.alloc(101, 0xff), [7], 100).error).toContain('maxFrameBytes')
  }
})

it('refuses a message that would not arrive as one message', () => {
  for (const text of ['a\nb', 'a\r', Buffer.from('a\n')]) expect(() => encode('lines', [text])).toThrow('CR or LF')
  expect(() => encode({ type: 'length-prefixed', bytes: 1 }, ['é'.repeat(128)])).toThrow('cannot count past 255')
  expect(() => encode('raw', [{}])).toThrow('must be a string, a Buffer or a Uint8Array')
})

it('does not loop on a codec that consumes nothing', () => {
  const stuck = { encode: String, decode: () => ({ message: 1, bytes: 0 }) }
  expect(decode(stuck, Buffer.from('ab'), [2]).error).toContain('bytes from 1 to 2')
})
