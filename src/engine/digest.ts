import { createHash, type Hash } from 'node:crypto'

/** Below this, keeping the text is cheaper than hashing it. */
const KEPT_AS_TEXT = 128
const FOLD_AT = 16_384

/** A fingerprint of a result, built from its raw values in order. */
export class Digest {
  #text = ''
  #hash: Hash | undefined
  #room: number

  /** Past `limit` characters it gives up, so that a huge result costs no more than a large one. */
  constructor(limit: number) {
    this.#room = limit
  }

  get full(): boolean {
    return this.#room < 0
  }

  add(value: string | null): void {
    this.#room -= (value?.length ?? 0) + 1
    if (this.#room < 0) return
    this.#text += value === null ? '-' : `${value.length}:${value}`
    if (this.#text.length > FOLD_AT) this.#fold()
  }

  finish(): string | undefined {
    if (this.full) return undefined
    if (!this.#hash && this.#text.length <= KEPT_AS_TEXT) return this.#text
    return `#${this.#fold().digest('base64')}`
  }

  #fold(): Hash {
    this.#hash ??= createHash('sha256')
    this.#hash.update(this.#text)
    this.#text = ''
    return this.#hash
  }
}
