import type { Socket } from 'node:net'

/** Bytes, or how the sender left. */
type Parcel = Buffer | 'end' | 'reset'

/** Past this many undelivered bytes the sender is not read, so that TCP holds it back. */
const WINDOW = 1 << 20

/** One direction of a proxied connection. It delivers in order, the close included, unless it is blocked. */
export class Lane {
  readonly #from: Socket
  readonly #to: Socket
  readonly #isBlocked: () => boolean
  readonly #queue: { parcel: Parcel; due: number }[] = []
  #queuedBytes = 0
  #timer: NodeJS.Timeout | undefined

  constructor(from: Socket, to: Socket, isBlocked: () => boolean) {
    this.#from = from
    this.#to = to
    this.#isBlocked = isBlocked
    from.on('end', () => this.send('end')).on('error', () => this.send('reset'))
    to.on('drain', () => this.flush()).on('close', () => this.flush())
  }

  send(parcel: Parcel, delay: number = 0): void {
    this.#queue.push({ parcel, due: delay > 0 ? performance.now() + delay : 0 })
    if (typeof parcel !== 'string') this.#queuedBytes += parcel.length
    this.flush()
  }

  flush(): void {
    for (let next = this.#queue[0]; next && !this.#isBlocked(); next = this.#queue[0]) {
      const wait = next.due && next.due - performance.now()
      if (wait > 0) {
        this.#timer ??= setTimeout(() => {
          this.#timer = undefined
          this.flush()
        }, Math.ceil(wait)).unref()
        break
      }
      this.#queue.shift()
      this.#deliver(next.parcel)
    }
    if (this.#queuedBytes > WINDOW || this.#to.writableNeedDrain) this.#from.pause()
    else this.#from.resume()
  }

  #deliver(parcel: Parcel): void {
    if (parcel === 'end') this.#to.end()
    else if (parcel === 'reset') reset(this.#to)
    else {
      this.#queuedBytes -= parcel.length
      if (this.#to.writable) this.#to.write(parcel)
    }
  }
}

export function reset(socket: Socket): void {
  // Node can send a reset only on a connected socket that has not begun to close.
  if (socket.writable && !socket.pending) socket.resetAndDestroy()
  else socket.destroy()
}
