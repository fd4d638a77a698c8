import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type Socket } from 'node:net'
import { LOOPBACK, type ReservedPort, reservePort } from './ports.js'
import { type Inspector, ProxyConnection } from './proxy-connection.js'

export type { ProxyConnection }

export interface FaultProxyOptions {
  /** The loopback port to forward to. */
  readonly target: number
  /** Milliseconds added to each round trip. */
  readonly delay?: number
}

export interface ProxyStats {
  /** Accepted so far. */
  connections: number
  /** How often a server spoke after its client had. Pipelined requests count once. */
  roundTrips: number
  repliesLost: number
}

/** Text that a chunk from the client contains, or a test of its bytes. TLS hides both. */
export type RequestMatcher = string | RegExp | ((bytes: Buffer) => boolean)

function matches(matcher: RequestMatcher, bytes: Buffer): boolean {
  if (typeof matcher === 'function') return matcher(bytes)
  return typeof matcher === 'string' ? bytes.includes(matcher) : matcher.test(bytes.toString())
}

/** A TCP proxy for any protocol that breaks connections on demand. */
export class FaultProxy {
  readonly port: number
  /** Milliseconds added to each round trip. */
  delay: number
  readonly #reserved: ReservedPort
  readonly #listener = createServer({ allowHalfOpen: true, noDelay: true }, (client) => this.#accept(client))
  readonly #connections = new Set<ProxyConnection>()
  readonly #stats: ProxyStats = { connections: 0, roundTrips: 0, repliesLost: 0 }
  readonly #traps: { matcher: RequestMatcher; spring(connection: ProxyConnection): void }[] = []
  readonly #doomed = new WeakMap<ProxyConnection, () => void>()
  #target: number
  #silencesNew = false
  #drawLoss: () => boolean = () => false
  #stopped: Promise<unknown> | undefined

  readonly #inspector: Inspector = {
    request: (bytes, connection) => {
      const index = this.#traps.findIndex(({ matcher }) => matches(matcher, bytes))
      if (index >= 0) this.#traps.splice(index, 1)[0]?.spring(connection)
    },
    losesReply: (connection) => {
      this.#stats.roundTrips++
      const onDropped = this.#doomed.get(connection)
      if (!onDropped && !this.#drawLoss()) return false
      this.#stats.repliesLost++
      onDropped?.()
      return true
    },
    delay: () => this.delay,
    closed: (connection) => this.#connections.delete(connection),
  }

  private constructor(reserved: ReservedPort, { target, delay = 0 }: FaultProxyOptions) {
    this.port = reserved.port
    this.delay = delay
    this.#reserved = reserved
    this.#target = target
  }

  static async start(options: FaultProxyOptions): Promise<FaultProxy> {
    const proxy = new FaultProxy(await reservePort(), options)
    await once(proxy.#listener.listen(proxy.port, LOOPBACK), 'listening')
    return proxy
  }

  /** Those still open, oldest first. Each can be silenced or reset alone. */
  get connections(): ProxyConnection[] {
    return [...this.#connections]
  }

  stats(): ProxyStats {
    return { ...this.#stats }
  }

  /** Loses `share` (0 to 1) of the replies, each with a reset, after the server has done the work. 0 ends it. */
  loseReplies(share: number, seed: number = 1): void {
    let draws = 0
    const draw = (): number => createHash('sha256').update(`${seed}:${draws++}`).digest().readUInt32BE() / 2 ** 32
    this.#drawLoss = () => share > 0 && draw() < share
  }

  /** Lets the next matching request through and loses its reply with a reset. Resolves when that has happened. */
  dropNextReply(matcher: RequestMatcher = ''): Promise<void> {
    return new Promise((resolve) => {
      this.#traps.push({ matcher, spring: (connection) => this.#doomed.set(connection, resolve) })
    })
  }

  /** Keeps the next matching request from the server. Resolves with its connection, whose `release()` delivers it. */
  holdNextRequest(matcher: RequestMatcher = ''): Promise<ProxyConnection> {
    return new Promise((resolve) => {
      const spring = (connection: ProxyConnection): void => {
        connection.hold()
        resolve(connection)
      }
      this.#traps.push({ matcher, spring })
    })
  }

  /** Sockets stay open and nothing passes. With `'existing'`, new connections still work. */
  silence(which: 'all' | 'existing' = 'all'): void {
    this.#silencesNew = which === 'all'
    for (const connection of this.#connections) connection.silence()
  }

  /** Ends every silence, and delivers what it kept back. */
  resume(): void {
    this.#silencesNew = false
    for (const connection of this.#connections) connection.resume()
  }

  /** Moves the address: new connections reach `target`, while existing ones go silent unless told to `'keep'` working. */
  retarget(target: number, existing: 'silence' | 'keep' = 'silence'): void {
    this.#target = target
    this.#silencesNew = false
    if (existing === 'silence') this.silence('existing')
  }

  resetAll(): void {
    for (const connection of this.#connections) connection.reset()
  }

  async stop(): Promise<void> {
    this.#stopped ??= once(this.#listener.close(), 'close').then(this.#reserved.release)
    this.resetAll()
    await this.#stopped
  }

  #accept(client: Socket): void {
    this.#stats.connections++
    const connection = new ProxyConnection(client, this.#target, this.#inspector)
    this.#connections.add(connection)
    if (!this.#silencesNew) connection.resume()
  }
}

export function startFaultProxy(options: FaultProxyOptions): Promise<FaultProxy> {
  return FaultProxy.start(options)
}
