import { connect as connectTcp, isIP, type Socket } from 'node:net'
import { connect as connectTls } from 'node:tls'
import type { StreamAddress } from './address.js'
import { type Body, ByteBuffer } from './byte-buffer.js'
import { faultFrom } from './errors.js'
import { type Framing, RAW } from './framing.js'
import { writeNow } from './kernel.js'
import { LINK_BUFFER_BYTES, type Link, type LinkEvents } from './link.js'
import type { Settings } from './settings.js'
import type { Transport } from './transport.js'

function dial(address: StreamAddress, { net, tls }: Transport): Socket {
  if (address.scheme === 'unix') return connectTcp({ path: address.path })
  const { host, port } = address
  if (address.scheme === 'tcp') return connectTcp({ ...net, host, port })
  // Unlike https, tls.connect names the server only when told to.
  return connectTls({ ...net, ...tls, servername: tls.servername ?? (isIP(host) ? undefined : host), host, port })
}

/** TCP, TLS or a Unix socket. The messages of one tick are gathered into one write. */
export class StreamLink implements Link {
  readonly socket: Socket
  readonly #framing: Framing
  readonly #events: LinkEvents
  // One is being filled while the socket may still be reading from the other.
  #filling = new ByteBuffer()
  #writing = new ByteBuffer()
  #flushScheduled = false
  #full = false
  #flushAwaited = false
  #ending = false

  constructor(address: StreamAddress, settings: Settings, events: LinkEvents) {
    this.#framing = settings.framing
    this.#events = events
    const decoder = settings.framing.decoder(settings.maxFrameBytes, events.message)
    const socket = dial(address, settings.transport)
    this.socket = socket
    let connected = false

    socket.once(address.scheme === 'tls' ? 'secureConnect' : 'connect', () => {
      connected = true
      if (address.scheme !== 'unix') settings.transport.tune(socket)
      events.connected()
    })
    socket.on('data', (chunk: Buffer) => {
      events.alive(chunk.length)
      try {
        decoder.push(chunk)
      } catch (error) {
        events.ended(faultFrom('protocol', 'could not decode what the peer sent', error))
      }
    })
    socket.on('error', (error) => {
      events.ended(
        connected
          ? faultFrom('reset', 'the connection broke', error)
          : faultFrom('connect', 'could not connect', error),
      )
    })
    const closed = (): void => {
      const detail = `the peer closed the connection${decoder.midFrame ? ' in the middle of a frame' : ''}`
      events.ended({ reason: connected ? 'closed' : 'connect', detail }, this.#ending && socket.writableLength === 0)
    }
    socket.on('end', closed).on('close', closed)
  }

  get full(): boolean {
    return this.#full
  }

  write(body: Body, bytes: number): void {
    const bare = this.#framing.frame === RAW.frame && typeof body !== 'string'
    if (bare && bytes >= LINK_BUFFER_BYTES / 4 && this.#filling.length === 0) {
      // Copying a large message costs a tenth of the throughput, so only what the kernel leaves is copied.
      const taken = writeNow(this.socket, body)
      if (taken === bytes) return
      this.#filling.append(body.subarray(taken), bytes - taken)
    } else this.#framing.frame(body, bytes, this.#filling)
    if (this.#filling.length >= LINK_BUFFER_BYTES / 2) {
      this.#flush()
      this.#full ||= this.#filling.length >= LINK_BUFFER_BYTES
    } else if (!this.#flushScheduled) {
      this.#flushScheduled = true
      process.nextTick(this.#scheduledFlush)
    }
  }

  flush(): boolean {
    this.#flush()
    this.#flushAwaited = this.#filling.length > 0 || this.socket.writableLength > 0
    return !this.#flushAwaited
  }

  pause(): void {
    this.socket.pause()
  }

  resume(): void {
    this.socket.resume()
  }

  end(): void {
    this.#ending = true
    if (this.#filling.length > 0) this.socket.write(this.#filling.view(), this.#written)
    this.#filling = new ByteBuffer()
    this.socket.end()
  }

  destroy(): void {
    this.#flush()
    this.socket.destroy()
  }

  #flush(): void {
    const batch = this.#filling
    if (batch.length === 0 || this.socket.writableLength > 0 || !this.socket.writable) return
    this.socket.write(batch.view(), this.#written)
    // Usually the kernel takes it all at once, and the same memory, still in the CPU's cache, can be filled again.
    if (this.socket.writableLength > 0) {
      this.#filling = this.#writing
      this.#writing = batch
    }
    this.#filling.clear()
  }

  readonly #scheduledFlush = (): void => {
    this.#flushScheduled = false
    this.#flush()
  }

  readonly #written = (error?: Error | null): void => {
    if (error || this.socket.writableLength > 0) return
    this.#writing.clear()
    this.#flush()
    if (!this.#full && !this.#flushAwaited) return
    this.#full = this.#flushAwaited = false
    this.#events.drain()
  }
}
