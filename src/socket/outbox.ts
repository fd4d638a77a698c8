import { type AwakeTimer, awakeTimeout } from '../policy/awake-timer.js'
import { LinkedQueue, type QueueEntry } from '../policy/linked-queue.js'
import { type Body, sizeOf } from './byte-buffer.js'
import type { Connection } from './connection.js'
import { BadMessageError, SendQueueFullError } from './errors.js'
import type { Counters } from './events.js'
import type { MessageId } from './options.js'
import type { Settings } from './settings.js'

/** Bounds the bookkeeping for tiny messages, which bytes alone would not. */
const MAX_MESSAGES = 1_000_000

interface Held {
  readonly message: unknown
  readonly body: Body
  readonly bytes: number
  /** As text, so that an id sent as 7 is acknowledged by the '7' parsed from a line. */
  readonly id: string | undefined
}

/** What the socket still has to deliver: messages not yet written, and written ones that await an acknowledgement. */
export class Outbox {
  readonly #settings: Settings
  readonly #counters: Counters
  readonly #onAckTimeout: () => void
  readonly #unsent = new LinkedQueue<Held>()
  readonly #unacked = new LinkedQueue<Held>()
  /** Every id that is held, with its place in `#unacked` once written. */
  readonly #ids = new Map<string, QueueEntry<Held> | undefined>()
  /** The first unacknowledged message that this connection has not carried. */
  #resendFrom: QueueEntry<Held> | undefined
  #connection: Connection | undefined
  #ackTimer: AwakeTimer | undefined
  #bytes = 0

  constructor(settings: Settings, counters: Counters, onAckTimeout: () => void) {
    this.#settings = settings
    this.#counters = counters
    this.#onAckTimeout = onAckTimeout
  }

  get bytes(): number {
    return this.#bytes
  }

  get unsent(): number {
    return this.#unsent.size
  }

  get unacknowledged(): number {
    return this.#unacked.size
  }

  get size(): number {
    return this.#unsent.size + this.#unacked.size
  }

  get hasRoom(): boolean {
    return (
      !this.#connection?.link.full && this.#bytes < this.#settings.maxQueueBytes / 2 && this.size < MAX_MESSAGES / 2
    )
  }

  send(message: unknown): void {
    const { framing, ack, maxQueueBytes } = this.#settings
    const body = framing.encode(message)
    const bytes = sizeOf(body)
    if (bytes > maxQueueBytes) throw new BadMessageError(`${bytes} bytes is more than maxQueueBytes (${maxQueueBytes})`)
    const id = ack && this.#newId(ack.idOf(message))
    const connection = this.#connection
    if (connection && id === undefined && this.#unsent.size === 0 && !this.#resendFrom && !connection.link.full) {
      this.#write(connection, body, bytes)
      connection.inFlight.add(message, bytes)
      return
    }

    if (this.#bytes + bytes > maxQueueBytes || this.size >= MAX_MESSAGES) {
      this.#counters.messagesRefused++
      throw new SendQueueFullError(`${this.size} messages, ${this.#bytes} of maxQueueBytes' ${maxQueueBytes} bytes`)
    }
    // The caller may reuse its buffer long before we are back online.
    const copy = typeof body === 'string' ? body : Buffer.from(body)
    this.#unsent.push({ message: message === body ? copy : message, body: copy, bytes, id })
    this.#bytes += bytes
    if (id !== undefined) this.#ids.set(id, undefined)
    this.pump()
  }

  attach(connection: Connection): void {
    this.#connection = connection
    this.#resendFrom = this.#unacked.first
    this.pump()
  }

  detach(): void {
    this.#connection = undefined
    this.#ackTimer?.cancel()
    this.#ackTimer = undefined
  }

  /** Writes as much as the connection will take. */
  pump(): void {
    const connection = this.#connection
    if (!connection) return
    for (; this.#resendFrom && !connection.link.full; this.#resendFrom = this.#resendFrom.next) {
      connection.link.write(this.#resendFrom.value.body, this.#resendFrom.value.bytes)
      this.#counters.messagesResent++
    }
    while (this.#unsent.size > 0 && !connection.link.full) {
      const held = this.#unsent.shift() as Held
      this.#write(connection, held.body, held.bytes)
      if (held.id === undefined) {
        connection.inFlight.add(held.message, held.bytes)
        this.#bytes -= held.bytes
      } else this.#ids.set(held.id, this.#unacked.push(held))
    }
    this.#watchAcks()
  }

  /** Returns whether nothing is left in this process, not even in the link's buffers. */
  flush(): boolean {
    return this.size === 0 && (this.#connection?.link.flush() ?? true)
  }

  /** Returns whether a written message was waiting for it. */
  ack(id: MessageId): boolean {
    const entry = this.#ids.get(String(id))
    if (!entry) return false
    if (this.#settings.ack?.cumulative) while (entry.previous) this.#release(entry.previous)
    this.#release(entry)
    return true
  }

  /** Empties the outbox, and gives back what it held. */
  surrender(): { unacknowledged: unknown[]; unsent: unknown[] } {
    const drain = (queue: LinkedQueue<Held>): unknown[] =>
      Array.from({ length: queue.size }, () => queue.shift()?.message)
    this.#ids.clear()
    this.#resendFrom = undefined
    this.#bytes = 0
    return { unacknowledged: drain(this.#unacked), unsent: drain(this.#unsent) }
  }

  #newId(id: unknown): string | undefined {
    if (id === undefined || id === null) return undefined
    if (typeof id !== 'string' && typeof id !== 'bigint' && !Number.isFinite(id)) {
      throw new BadMessageError('ack.idOf must return a string, a finite number, a bigint or undefined')
    }
    if (this.#ids.has(String(id))) throw new BadMessageError('another message with this id is not yet acknowledged')
    return String(id)
  }

  #write(connection: Connection, body: Body, bytes: number): void {
    connection.link.write(body, bytes)
    this.#counters.messagesSent++
    this.#counters.bytesSent += bytes
  }

  #release(entry: QueueEntry<Held>): void {
    if (entry === this.#resendFrom) this.#resendFrom = entry.next
    this.#unacked.remove(entry)
    this.#ids.delete(entry.value.id as string)
    this.#bytes -= entry.value.bytes
  }

  #watchAcks(): void {
    const timeout = this.#settings.ack?.timeout
    const oldest = this.#unacked.first
    if (timeout === undefined || !oldest || this.#ackTimer || !this.#connection) return
    this.#ackTimer = awakeTimeout(timeout, () => {
      this.#ackTimer = undefined
      if (this.#unacked.first === oldest) this.#onAckTimeout()
      this.#watchAcks()
    })
  }
}
