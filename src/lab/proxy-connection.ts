import { Socket } from 'node:net'
import { LOOPBACK } from './ports.js'
import { Lane, reset } from './proxy-lane.js'

/** What a connection asks its proxy. */
export interface Inspector {
  /** Sees each chunk from the client before it is passed on. */
  request(bytes: Buffer, connection: ProxyConnection): void
  /** Called at the first chunk from the server after a request. True loses it. */
  losesReply(connection: ProxyConnection): boolean
  delay(): number
  closed(connection: ProxyConnection): void
}

/** One client's connection through a `FaultProxy`. */
export class ProxyConnection {
  readonly #client: Socket
  // Half-open, so that a silent connection does not even answer a close.
  readonly #server = new Socket({ allowHalfOpen: true }).setNoDelay()
  readonly #requests: Lane
  readonly #replies: Lane
  readonly #target: number
  #dialled = false
  #silent = true
  #held = false

  /** It starts silent; `resume()` dials the server. */
  constructor(client: Socket, target: number, inspector: Inspector) {
    this.#client = client
    this.#target = target
    this.#requests = new Lane(client, this.#server, () => this.#silent || this.#held)
    this.#replies = new Lane(this.#server, client, () => this.#silent)

    let awaitsReply = false
    client.on('data', (bytes) => {
      awaitsReply = true
      inspector.request(bytes, this)
      this.#requests.send(bytes)
    })
    this.#server.on('data', (bytes) => {
      const isLost = awaitsReply && !this.#silent && inspector.losesReply(this)
      awaitsReply = false
      if (isLost) this.reset()
      else this.#replies.send(bytes, inspector.delay())
    })
    const onClose = (): void => {
      if (client.destroyed && (this.#server.destroyed || !this.#dialled)) inspector.closed(this)
    }
    client.on('close', onClose)
    this.#server.on('close', onClose)
  }

  /** The port that the server sees as its client's, such as `pg_stat_activity.client_port`. */
  get serverSidePort(): number | undefined {
    return this.#server.localPort
  }

  /** Nothing passes either way, not even a close. */
  silence(): void {
    this.#silent = true
  }

  /** Ends the silence, and delivers what it kept back. */
  resume(): void {
    this.#silent = false
    if (!this.#dialled) this.#server.connect(this.#target, LOOPBACK)
    this.#dialled = true
    this.#requests.flush()
    this.#replies.flush()
  }

  /** Keeps requests back. The server's side stays open, even if the client leaves. */
  hold(): void {
    this.#held = true
  }

  /** Delivers the requests that were held, then the client's close if it has left. */
  release(): void {
    this.#held = false
    this.#requests.flush()
  }

  /** Resets the client's side only. The server learns of it when the connection is neither silent nor held. */
  resetClient(): void {
    reset(this.#client)
    this.#requests.send('end')
  }

  reset(): void {
    reset(this.#client)
    reset(this.#server)
  }
}
