/** A message as it goes on the wire, before framing. Text is sent as UTF-8. */
export type Body = string | Uint8Array

const EMPTY = Buffer.alloc(0)
const LARGEST_KEPT = 512 * 1024

export function sizeOf(body: Body): number {
  return typeof body === 'string' ? Buffer.byteLength(body) : body.length
}

/** Bytes gathered piece by piece. It grows by doubling, so many small pieces cost linear time. */
export class ByteBuffer {
  #memory: Buffer = EMPTY
  #length = 0

  get length(): number {
    return this.#length
  }

  append(body: Body, bytes: number): void {
    const at = this.#extend(bytes)
    if (typeof body === 'string') this.#memory.write(body, at)
    else this.#memory.set(body, at)
  }

  appendByte(byte: number): void {
    const at = this.#extend(1)
    this.#memory[at] = byte
  }

  /** Shares memory with this buffer, so it is valid only until `clear`. */
  view(): Buffer {
    return this.#memory.subarray(0, this.#length)
  }

  clear(): void {
    this.#length = 0
    if (this.#memory.length > LARGEST_KEPT) this.#memory = EMPTY
  }

  #extend(bytes: number): number {
    const at = this.#length
    if (at + bytes > this.#memory.length) {
      const larger = Buffer.allocUnsafeSlow(Math.max(256, at + bytes + 2, 2 * at))
      this.#memory.copy(larger, 0, 0, at)
      this.#memory = larger
    }
    this.#length += bytes
    return at
  }
}
