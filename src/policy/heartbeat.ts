import { type Duration, parseTimeout } from './duration.js'
import { checkCount, checkKeys, checkType, refuse } from './options.js'

export interface HeartbeatOptions {
  /** The silence after which to ping, and to ping again. Default 5 s. */
  readonly interval?: Duration
  /** Intervals of silence after which the peer is dead. Default 3. With 1, the ping still gets half an interval. */
  readonly misses?: number
  ping(): void
  /** A ping has gone an interval unanswered, and the peer is not yet dead. Called before each further ping. */
  onLate?(): void
  /** Called once, and the heartbeat has then stopped. */
  onDead(): void
}

// Silence is counted in ticks, not read from a clock: a blocked loop or a suspended process is one tick at most.
const TICKS_PER_INTERVAL = 4

/** Tells a silent peer from a quiet one. Starts at once, and never keeps the process alive. */
export class Heartbeat {
  readonly #options: HeartbeatOptions
  readonly #fatalTicks: number
  readonly #timer: NodeJS.Timeout
  #verdict: NodeJS.Immediate | undefined
  #silentTicks = 0
  #stopped = false

  constructor(options: HeartbeatOptions) {
    checkKeys('heartbeat', options, ['interval', 'misses', 'ping', 'onLate', 'onDead'])
    for (const name of ['ping', 'onDead'] as const) {
      if (typeof options[name] !== 'function') refuse(`heartbeat.${name}`, 'a function', options[name])
    }
    checkType('heartbeat.onLate', options.onLate, 'function')
    const { interval, misses } = parseHeartbeatTiming(options)
    this.#options = options
    this.#fatalTicks = Math.max(misses, 1.5) * TICKS_PER_INTERVAL
    this.#timer = setInterval(() => this.#tick(), Math.ceil(interval / TICKS_PER_INTERVAL)).unref()
  }

  /** Call for anything that the peer sends. */
  alive(): void {
    // The tick under way was not all silence.
    this.#silentTicks = -1
  }

  stop(): void {
    this.#stopped = true
    clearInterval(this.#timer)
    clearImmediate(this.#verdict)
  }

  #tick(): void {
    const ticks = ++this.#silentTicks
    if (ticks < this.#fatalTicks && (ticks === 0 || ticks % TICKS_PER_INTERVAL !== 0)) return
    // After the poll for I/O, so that an answer which is already waiting counts.
    this.#verdict = setImmediate(() => this.#judge())
  }

  #judge(): void {
    if (this.#silentTicks <= 0) return
    if (this.#silentTicks >= this.#fatalTicks) {
      this.stop()
      this.#options.onDead()
      return
    }
    if (this.#silentTicks >= 2 * TICKS_PER_INTERVAL) this.#options.onLate?.()
    if (!this.#stopped) this.#options.ping()
  }
}

/** For those who start a heartbeat later, and must refuse bad settings now. */
export function parseHeartbeatTiming(options: Pick<HeartbeatOptions, 'interval' | 'misses'>): {
  interval: number
  misses: number
} {
  return {
    interval: parseTimeout('heartbeat.interval', options.interval ?? 5000, 1),
    misses: checkCount('heartbeat.misses', options.misses ?? 3),
  }
}
