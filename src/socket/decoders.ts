import { ByteBuffer } from './byte-buffer.js'
import { FrameTooLargeError } from './errors.js'

/** `size` is about what the message takes in memory. */
export type Deliver = (message: unknown, size: number) => void

/** Turns one connection's chunks into messages. After `push` throws, the stream is beyond repair. */
export interface Decoder {
  push(chunk: Buffer): void
  /** Whether part of a frame is waiting for the rest. */
  readonly midFrame: boolean
}

/** A framing of the caller's own. It keeps no state: every connection starts from an empty buffer. */
export interface Codec<In = unknown, Out = In> {
  /** The whole frame, with any header or terminator. */
  encode(message: Out): string | Uint8Array
  /** The first message in `buffer` and the bytes that it took, or undefined if more are needed. Throw on garbage. */
  decode(buffer: Buffer): { readonly message: In; readonly bytes: number } | undefined
}

export const LF = 10
export const CR = 13

export class LineDecoder implements Decoder {
  readonly #limit: number
  readonly #deliver: Deliver
  readonly #partial = new ByteBuffer()

  constructor(limit: number, deliver: Deliver) {
    this.#limit = limit
    this.#deliver = deliver
  }

  get midFrame(): boolean {
    return this.#partial.length > 0
  }

  // Bytes become text only as whole lines, and LF is never part of a longer character, so none is ever split.
  push(chunk: Buffer): void {
    let start = 0
    if (this.midFrame) {
      start = chunk.indexOf(LF) + 1
      if (start > 0) {
        this.#partial.append(chunk.subarray(0, start), start)
        this.#split(this.#partial.view(), 0, this.#partial.length)
        this.#partial.clear()
      }
    }
    const next = chunk.indexOf(LF, start)
    const end = next < 0 ? start : chunk.lastIndexOf(LF) + 1
    if (end > start) this.#split(chunk, start, end)
    if (end === chunk.length) return
    // A final CR may turn out to be half of the line ending.
    const held = this.#partial.length + chunk.length - end - (chunk[chunk.length - 1] === CR ? 1 : 0)
    if (held > this.#limit) throw new FrameTooLargeError(this.#limit)
    this.#partial.append(chunk.subarray(end), chunk.length - end)
  }

  /** The range holds whole lines. */
  #split(bytes: Buffer, start: number, end: number): void {
    if (end - start > this.#limit) {
      this.#splitAndMeasure(bytes, start, end)
      return
    }
    const text = bytes.toString('utf8', start, end)
    for (let from = 0; from < text.length; ) {
      const lf = text.indexOf('\n', from)
      this.#deliver(text.slice(from, lf > from && text.charCodeAt(lf - 1) === CR ? lf - 1 : lf), lf - from)
      from = lf + 1
    }
  }

  #splitAndMeasure(bytes: Buffer, start: number, end: number): void {
    for (let from = start; from < end; ) {
      const lf = bytes.indexOf(LF, from)
      const to = lf > from && bytes[lf - 1] === CR ? lf - 1 : lf
      if (to - from > this.#limit) throw new FrameTooLargeError(this.#limit)
      this.#deliver(bytes.toString('utf8', from, to), to - from)
      from = lf + 1
    }
  }
}

export interface LengthPrefix {
  readonly bytes: number
  readonly littleEndian: boolean
}

export class LengthDecoder implements Decoder {
  readonly #prefix: LengthPrefix
  readonly #limit: number
  readonly #deliver: Deliver
  #prefixRead = 0
  #length = 0
  #body: Buffer | undefined
  #bodyRead = 0

  constructor(prefix: LengthPrefix, limit: number, deliver: Deliver) {
    this.#prefix = prefix
    this.#limit = limit
    this.#deliver = deliver
  }

  get midFrame(): boolean {
    return this.#prefixRead > 0
  }

  push(chunk: Buffer): void {
    const { bytes, littleEndian } = this.#prefix
    for (let at = 0; at < chunk.length; ) {
      for (; this.#prefixRead < bytes; this.#prefixRead++) {
        if (at === chunk.length) return
        const byte = chunk[at++] as number
        this.#length = littleEndian ? this.#length + byte * 256 ** this.#prefixRead : this.#length * 256 + byte
      }
      const length = this.#length
      if (length > this.#limit) throw new FrameTooLargeError(this.#limit)

      let body = this.#body
      if (!body && at + length <= chunk.length) {
        body = chunk.subarray(at, at + length)
        at += length
      } else {
        body = this.#body ??= Buffer.allocUnsafe(length)
        const copied = chunk.copy(body, this.#bodyRead, at)
        at += copied
        this.#bodyRead += copied
        if (this.#bodyRead < length) return
      }
      this.#body = undefined
      this.#prefixRead = this.#length = this.#bodyRead = 0
      this.#deliver(body, length)
    }
  }
}

export class CodecDecoder implements Decoder {
  readonly #codec: Codec
  readonly #limit: number
  readonly #deliver: Deliver
  #partial = new ByteBuffer()

  constructor(codec: Codec, limit: number, deliver: Deliver) {
    this.#codec = codec
    this.#limit = limit
    this.#deliver = deliver
  }

  get midFrame(): boolean {
    return this.#partial.length > 0
  }

  push(chunk: Buffer): void {
    const continued = this.midFrame
    if (continued) this.#partial.append(chunk, chunk.length)
    const all = continued ? this.#partial.view() : chunk
    let rest = all
    while (rest.length > 0) {
      const frame = this.#codec.decode(rest)
      if (!frame) break
      if (!Number.isInteger(frame.bytes) || frame.bytes < 1 || frame.bytes > rest.length) {
        throw new TypeError(`decode() must return { message, bytes } with bytes from 1 to ${rest.length}`)
      }
      if (frame.bytes > this.#limit) throw new FrameTooLargeError(this.#limit)
      rest = rest.subarray(frame.bytes)
      this.#deliver(frame.message, frame.bytes)
    }
    if (rest.length > this.#limit) throw new FrameTooLargeError(this.#limit)
    if (continued && rest === all) return
    // Never reused, because the messages may be views of it.
    if (continued) this.#partial = new ByteBuffer()
    if (rest.length > 0) this.#partial.append(rest, rest.length)
  }
}
