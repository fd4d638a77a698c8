import type { Trust } from '../entry.js'
import type { Target } from '../names.js'
import { Journal } from './journal.js'

export const TRUSTED_BEATS = 3
/** Processes that lose Redis together had their last beats within this many intervals of each other. */
const TOGETHER_BEATS = 2

/** A beat that the shard confirmed: when, by the shard's clock, and the journal position that it wrote. */
export interface Mark {
  readonly at: number
  readonly position: number
}

/** What this process has heard from one shard, and so how far its memory may be believed and what it must send again. */
export class Coherence {
  readonly journal = new Journal()
  /** For entries read or loaded from now on. An array, so that untagged entries can share it. */
  trusts: readonly [Trust] = [{ until: Infinity, ended: false, era: { over: false } }]
  joined = false
  /** When the shard's data began, by its own clock. */
  birth = 0
  /** Our last beat on the data that the shard had before. The fleet's latest is passed around with each beat. */
  formerEnd = 0
  readonly #heartbeat: number
  #marks: Mark[] = []
  /** Set while stale values are kept from data that the shard lost during a break in our link. */
  #heardUntil = Infinity
  #caughtUp = false

  constructor(heartbeat: number) {
    this.#heartbeat = heartbeat
  }

  get coherent(): boolean {
    return this.joined && Date.now() < this.trusts[0].until
  }

  echoed(sentAt: number): void {
    if (this.joined) this.trusts[0].until = sentAt + TRUSTED_BEATS * this.#heartbeat
  }

  /** Memory may be all that is left of a young shard's data, and stays good for stale answers if we have `caughtUp`. */
  rejoin(caughtUp: boolean): void {
    this.#renewTrust(0, !caughtUp)
    this.#caughtUp = caughtUp
    this.joined = true
  }

  /** Gives the invalidations to send again if the shard's data is new: they may not have reached everyone. */
  confirmed(mark: Mark, birth: number, fleetsFormerEnd: number): Target[] {
    const together = TOGETHER_BEATS * this.#heartbeat
    const [oldest] = this.#marks
    let unsure: Target[] = []
    if (oldest && birth !== this.birth) {
      unsure = this.journal.between(oldest.position, this.journal.position)
      this.formerEnd = (this.#marks.at(-1) as Mark).at
      this.#heardUntil = this.#caughtUp ? this.formerEnd : Infinity
      this.#marks = []
    }
    this.birth = birth
    this.#caughtUp = false
    this.#marks.push(mark)
    while ((this.#marks[1]?.at ?? Infinity) < mark.at - together) this.#marks.shift()
    // Others went on without us, and the record of what they invalidated is gone.
    if (fleetsFormerEnd > this.#heardUntil + together) this.#renewTrust(0, true)
    return unsure
  }

  lost(): void {
    // What is loaded without a link has a short life of its own.
    if (this.joined) this.#renewTrust(Infinity, false)
    this.joined = false
  }

  close(): void {
    this.#renewTrust(0, true)
  }

  #renewTrust(until: number, endEra: boolean): void {
    const [old] = this.trusts
    old.until = 0
    old.ended = true
    old.era.over = endEra
    if (endEra) this.#heardUntil = Infinity
    this.trusts = [{ until, ended: false, era: endEra ? { over: false } : old.era }]
  }
}
