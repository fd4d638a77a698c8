import { formatDuration } from '../policy/duration.js'
import { Heartbeat } from '../policy/heartbeat.js'
import { sizeOf } from './byte-buffer.js'
import { type Fault, faultFrom } from './errors.js'
import type { InFlight } from './in-flight.js'
import { type Upload, uploadOf } from './kernel.js'
import type { Link } from './link.js'
import type { HeartbeatSettings } from './settings.js'

interface PulseOwner {
  readonly link: Link
  readonly inFlight: InFlight
  /** We have stopped reading, so silence is our own doing. */
  paused(): boolean
  roundTrip(millis: number): void
  fail(fault: Fault): void
}

/** The pings of one open connection. A pong shows that the peer is alive, and has read all that preceded the ping. */
export class Pulse {
  readonly #settings: HeartbeatSettings
  readonly #owner: PulseOwner
  readonly #heartbeat: Heartbeat
  readonly #receipts: NodeJS.Timeout | undefined
  #pings = 0
  #pongs = 0
  #heardSincePing = false
  /** As it stood at the last ping of this silence. */
  #upload: Upload | undefined
  #awaited: { readonly serial: number; readonly position: number; readonly sentAt: number } | undefined

  constructor(settings: HeartbeatSettings, owner: PulseOwner) {
    const { interval, misses, confirms } = settings
    this.#settings = settings
    this.#owner = owner
    this.#heartbeat = new Heartbeat({
      interval,
      misses,
      ping: () => this.#pingIntoSilence(),
      onDead: () => {
        const detail = `nothing heard for ${formatDuration(interval * misses)} (heartbeat.interval × misses)`
        owner.fail({ reason: 'heartbeat', detail })
      },
    })
    if (confirms) {
      // A busy link is never silent, and without a ping what it has sent would stay in doubt for ever.
      this.#receipts = setInterval(() => {
        if (this.#heardSincePing && owner.inFlight.count > 0) this.#ping()
      }, interval).unref()
    }
  }

  get unanswered(): boolean {
    return this.#pongs < this.#pings
  }

  alive(): void {
    this.#heardSincePing = true
    this.#upload = undefined
    this.#heartbeat.alive()
  }

  /** Pongs without a serial are taken to answer the pings one for one. */
  pong(serial: number = this.#pongs + 1): void {
    if (!(serial > this.#pongs && serial <= this.#pings)) return
    this.#pongs = serial
    const awaited = this.#awaited
    if (!awaited || serial < awaited.serial) return
    this.#awaited = undefined
    this.#owner.inFlight.confirm(awaited.position)
    this.#owner.roundTrip(performance.now() - awaited.sentAt)
  }

  stop(): void {
    this.#heartbeat.stop()
    clearInterval(this.#receipts)
  }

  #pingIntoSilence(): void {
    const before = this.#upload
    this.#upload = uploadOf(this.#owner.link.socket)
    // A peer that is still working through a long upload has not reached our ping.
    const uploading = this.#settings.ping !== 'nothing' && before?.blocked && this.#upload.taken > before.taken
    const excused = uploading || this.#owner.paused()
    if (excused) this.#heartbeat.alive()
    // We ping even so, lest the peer take us for dead, unless the pings would only pile up.
    if (!excused || !this.#upload.blocked) this.#ping()
  }

  #ping(): void {
    const { ping } = this.#settings
    const { link, inFlight } = this.#owner
    if (ping === 'nothing') return
    const serial = ++this.#pings
    this.#heardSincePing = false
    this.#awaited ??= { serial, position: inFlight.written, sentAt: performance.now() }
    this.#receipts?.refresh()
    try {
      if (ping === 'protocol') link.ping?.(serial)
      else {
        const body = ping()
        link.write(body, sizeOf(body))
      }
    } catch (error) {
      this.#owner.fail(faultFrom('protocol', 'heartbeat.ping failed', error))
    }
  }
}
