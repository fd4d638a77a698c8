import { checkChoice, checkKeys, refuse } from '../policy/options.js'
import { type Body, type ByteBuffer, sizeOf } from './byte-buffer.js'
import {
  type Codec,
  CodecDecoder,
  CR,
  type Decoder,
  type Deliver,
  LengthDecoder,
  type LengthPrefix,
  LF,
  LineDecoder,
} from './decoders.js'
import { BadMessageError } from './errors.js'

/** Both endings are always accepted from the peer. `ending` is the one that we send: LF by default. */
export type LineFraming = 'lines' | { readonly type: 'lines'; readonly ending?: '\n' | '\r\n' }

/** An unsigned count of the bytes that follow it: by default 4 bytes, big-endian. */
export type LengthFraming =
  | 'length-prefixed'
  | { readonly type: 'length-prefixed'; readonly bytes?: 1 | 2 | 3 | 4; readonly endian?: 'big' | 'little' }

export interface Framing {
  /** The caller's codec, whose messages need not be text or bytes. */
  readonly custom?: true
  /** Throws if the message cannot be framed. */
  encode(message: unknown): Body
  frame(body: Body, bytes: number, into: ByteBuffer): void
  decoder(limit: number, deliver: Deliver): Decoder
}

function toBody(message: unknown, subject: string = 'a message'): Body {
  if (typeof message === 'string' || message instanceof Uint8Array) return message
  throw new BadMessageError(`${subject} must be a string, a Buffer or a Uint8Array`)
}

export const RAW: Framing = {
  encode: (message) => toBody(message),
  frame: (body, bytes, into) => into.append(body, bytes),
  decoder: (_limit, deliver) => ({ push: (chunk) => deliver(chunk, chunk.length), midFrame: false }),
}

function lines(crlf: boolean): Framing {
  return {
    encode(message) {
      const body = toBody(message)
      const broken =
        typeof body === 'string' ? body.includes('\n') || body.includes('\r') : body.includes(LF) || body.includes(CR)
      if (broken) throw new BadMessageError('a line must not contain CR or LF: its ending is added for you')
      return body
    },
    frame(body, bytes, into) {
      into.append(body, bytes)
      if (crlf) into.appendByte(CR)
      into.appendByte(LF)
    },
    decoder: (limit, deliver) => new LineDecoder(limit, deliver),
  }
}

function lengthPrefixed(prefix: LengthPrefix): Framing {
  const longest = 256 ** prefix.bytes - 1
  return {
    encode(message) {
      const body = toBody(message)
      // A UTF-16 unit takes three bytes at most, so most text need not be measured here.
      if (body.length * 3 > longest && sizeOf(body) > longest) {
        throw new BadMessageError(`a ${prefix.bytes}-byte length prefix cannot count past ${longest} bytes`)
      }
      return body
    },
    frame(body, bytes, into) {
      for (let index = 0; index < prefix.bytes; index++) {
        into.appendByte((bytes >>> (8 * (prefix.littleEndian ? index : prefix.bytes - 1 - index))) & 0xff)
      }
      into.append(body, bytes)
    },
    decoder: (limit, deliver) => new LengthDecoder(prefix, limit, deliver),
  }
}

function custom(codec: Codec): Framing {
  for (const name of ['encode', 'decode'] as const) {
    if (typeof codec[name] !== 'function') refuse(`framing.${name}`, 'a function', codec[name])
  }
  return {
    custom: true,
    encode: (message) => toBody(codec.encode(message), 'what encode() returns'),
    frame: RAW.frame,
    decoder: (limit, deliver) => new CodecDecoder(codec, limit, deliver),
  }
}

export function parseFraming(value: unknown = 'raw'): Framing {
  const isObject = typeof value === 'object' && value !== null
  if (isObject && ('encode' in value || 'decode' in value)) return custom(value as Codec)
  const options = (isObject ? value : { type: value }) as Record<string, unknown>
  switch (checkChoice(isObject ? 'framing.type' : 'framing', options.type, ['raw', 'lines', 'length-prefixed'])) {
    case 'raw':
      checkKeys('framing', options, ['type'])
      return RAW
    case 'lines':
      checkKeys('framing', options, ['type', 'ending'])
      return lines(checkChoice('framing.ending', options.ending ?? '\n', ['\n', '\r\n']) === '\r\n')
    case 'length-prefixed': {
      checkKeys('framing', options, ['type', 'bytes', 'endian'])
      const bytes = (options.bytes ?? 4) as number
      if (![1, 2, 3, 4].includes(bytes)) refuse('framing.bytes', '1, 2, 3 or 4', bytes)
      const endian = checkChoice('framing.endian', options.endian ?? 'big', ['big', 'little'])
      return lengthPrefixed({ bytes, littleEndian: endian === 'little' })
    }
  }
}
