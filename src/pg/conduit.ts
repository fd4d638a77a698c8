import type { EventEmitter } from 'node:events'
import type { Call, CallOptions } from '../engine/call.js'
import type { Context, SessionOwner } from '../engine/context.js'
import type { Link } from '../engine/dialect.js'
import { FailoverError, StateLostError } from '../engine/errors.js'
import { Scope } from '../engine/scope.js'
import { Session } from '../engine/session.js'
import { warn } from '../engine/telemetry.js'
import type { Guard } from '../engine/transactor.js'
import type { Message } from './exchange.js'
import { QUERY_TIMEOUT } from './faults.js'
import type { ClientInternals, Submittable } from './internals.js'
import type { PgLink } from './link.js'
import { asSetUp, fromQuery, fromSubmittable, type PgRequest } from './request.js'

/** How to run one query. */
export interface Dispatch extends CallOptions {
  scope: Scope | undefined
  brief: boolean
  readOnly: boolean
  oneTrip: boolean | undefined
  /** The caller passed an object that speaks the protocol itself. */
  streams: boolean
  timeout: number | undefined
  /** The parameters, where they were copied before the client was taken. */
  bind: Buffer | undefined
  guard: Guard | undefined
}

/** Runs a client's queries on its session, and tells the client's listeners what pg would tell them. */
export class Conduit implements SessionOwner<PgRequest> {
  session: Session<PgRequest> | undefined
  /** Set by our pool while the client is checked out. */
  onBroke: ((error: Error) => void) | undefined
  /** Our pool has not lent it yet, so its queries come from the application's connection hooks. */
  inSetUp = false
  readonly #client: EventEmitter & ClientInternals
  readonly #queryTimeout: number
  /** The text of each named statement, since a new socket has none of them. */
  readonly #named = new Map<string, string>()
  #release: (() => void) | undefined
  #link: PgLink | undefined
  #closed: Promise<void> | undefined
  #hasQueried = false

  constructor(client: EventEmitter, queryTimeout: number) {
    this.#client = client as EventEmitter & ClientInternals
    this.#queryTimeout = queryTimeout
  }

  connect(
    { context, release }: { context: Context<PgRequest>; release(): void },
    timeout: number,
    callback: (error: Error | undefined) => void,
  ): void {
    const scope = Scope.current()
    // Its sockets and timers outlive the caller's transaction, and must not carry that with them.
    const session = Scope.enter(undefined, () => new Session(context, this))
    this.session = session
    this.#release = release
    const call = session.submit({ type: 'connect' }, {}, (error) => {
      clearTimeout(timer)
      if (error) void this.#close(error)
      Scope.enter(scope, () => callback(error))
    })
    const expire = (): void => session.abort(call, context.cluster.noPrimary(context.target, timeout))
    const timer = timeout > 0 ? setTimeout(expire, timeout) : undefined
  }

  dispatch(query: Submittable, dispatch: Dispatch): void {
    const session = this.session as Session<PgRequest>
    const { connection } = this.#client
    const { scope, timeout = this.#queryTimeout } = dispatch
    let request: PgRequest
    try {
      request = dispatch.streams ? fromSubmittable(query) : fromQuery(query, this.#textOf(query), dispatch.bind)
      dispatch.guard?.(request.statement)
    } catch (error) {
      process.nextTick(() => query.handleError(error as Error, connection))
      return
    }
    if (this.inSetUp) {
      request = asSetUp(request)
      // It belongs to the connection, and must not stop the borrower's function from running again.
      dispatch.scope = undefined
    }
    this.#hasQueried = true
    dispatch.oneTrip ??= session.context.settings.oneTrip
    const call: Call<PgRequest> = session.submit({ type: 'statement', request }, dispatch, (error, result) => {
      clearTimeout(timer)
      if (error) this.#failed(request, error)
      else if (request.name) this.#named.set(request.name, request.text)
      if (request.stream?.told) return
      Scope.enter(scope, () => (error ? query.handleError(error, connection) : query.callback?.(null, result)))
    })
    const timer = timeout > 0 ? setTimeout(() => session.abort(call, new Error(QUERY_TIMEOUT)), timeout) : undefined
  }

  async end(waitsForQueries: boolean): Promise<void> {
    if (waitsForQueries && !this.#closed) await this.session?.reset()
    if (this.session) await this.#close(new Error('Connection terminated'))
  }

  linked(link: Link<PgRequest>): void {
    if (link === this.#link) return
    const client = this.#client
    const wire = link as PgLink
    const { host, port, processID, secretKey } = wire.client
    const isFirst = this.#link === undefined
    this.#link = wire
    Object.assign(client, { host, port, processID, secretKey })
    Object.assign(client.connectionParameters, { host, port })
    client.connection.stream = wire.connection.stream
    wire.onAside = (message: Message) => {
      client.connection.emit(message.name, message)
      if (message.name !== 'parameterStatus') Scope.enter(undefined, () => client.emit(message.name, message))
    }
    if (isFirst) for (const message of wire.parameters.values()) wire.onAside(message)
  }

  broke(error: Error): void {
    if (this.#closed) return
    const client = this.#client
    client._queryable = false
    void this.#close(error)
    this.onBroke?.(error)
    // With no listener pg would crash the process. Here every later query fails instead.
    if (client.listenerCount('error') > 0) client.emit('error', error)
    else if (error instanceof StateLostError) warn('stateLost', error.message)
  }

  drained(): void {
    if (this.#hasQueried) this.#client.emit('drain')
  }

  #textOf({ text, name }: Submittable): string {
    if (typeof text !== 'string' && typeof name !== 'string') {
      throw new Error('A query must have either text or a name. Supplying neither is unsupported.')
    }
    const known = name ? (this.#named.get(name) ?? this.#link?.connection.parsedStatements[name]) : undefined
    if (typeof known === 'string' && text && text !== known) {
      throw new Error(`Prepared statements must be unique - '${name}' was used for a different statement`)
    }
    return text || (typeof known === 'string' ? known : '')
  }

  #failed({ statement }: PgRequest, error: Error): void {
    const session = this.session as Session<PgRequest>
    // Drizzle never gives back a client whose BEGIN failed, so an outage would drain the pool for good.
    const isOurs = error instanceof FailoverError || error.message === QUERY_TIMEOUT || !this.#link?.isOpen
    if (statement.kind === 'begin' && isOurs && this.onBroke && session.clean) session.break(error)
  }

  #close(reason: Error): Promise<void> {
    const client = this.#client
    this.#closed ??= (this.session as Session<PgRequest>).close(reason).then(() => {
      this.#release?.()
      client._ended = true
      client.connection.emit('end')
      process.nextTick(() => client.emit('end'))
    })
    return this.#closed
  }
}
