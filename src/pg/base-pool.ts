import pg from 'pg'
import type { Context } from '../engine/context.js'
import { DEFAULT_ACQUIRE_TIMEOUT, PoolCore, type Ticket } from '../engine/pool-core.js'
import { Scope } from '../engine/scope.js'
import type { Session } from '../engine/session.js'
import { warn } from '../engine/telemetry.js'
import { OptionError } from '../policy/errors.js'
import { checkCount, checkNumber } from '../policy/options.js'
import { Client, CONDUIT, poolContexts, QUERY } from './client.js'
import type { Dispatch } from './conduit.js'
import type { PoolConfig } from './config.js'
import type { PoolInternals } from './internals.js'
import { copyConfig, newDispatch, type QueryMethod } from './query-options.js'
import { encodeParameters, type PgRequest } from './request.js'

export type Borrowed = Client & pg.PoolClient
type Release = (error?: Error | boolean) => void
type Acquired = (error: Error | undefined, client: Borrowed | undefined, release: Release) => void
type Queried = (error: Error | undefined, result?: unknown) => void
type OpenContext = (pool: BasePool) => { context: Context<PgRequest>; release(): void }

export const CORE = Symbol('core')
export const COPY = Symbol('copy')
export const ACQUIRE = Symbol('acquire')

const NOTHING_TO_RELEASE: Release = () => {}
const ENDED = 'Cannot use a pool after calling end on the pool'

/** `pg.Pool` with our clients, a bounded queue, and no client handed on inside a transaction. */
export class BasePool extends pg.Pool {
  declare query: QueryMethod<pg.Pool['query']>
  readonly [CORE]: PoolCore<PgRequest>
  /** Each frees a client that was released with work under way. */
  readonly #resetting = new Set<() => void>()
  #closing = false

  constructor(config: PoolConfig | undefined, open: OpenContext) {
    const acquireTimeout = checkSizes(config ?? {})
    super(config as pg.PoolConfig)
    // We keep this time ourselves, to say whether the pool was busy or the database was away.
    this.options.connectionTimeoutMillis = 0
    this.#internals.Client = config?.Client ?? Client
    const counts = () => ({
      total: this.totalCount,
      idle: this.idleCount,
      waiting: this[CORE].waiting,
      max: this.options.max,
    })
    this[CORE] = new PoolCore(open(this), acquireTimeout, counts)
    poolContexts.set(this.options, this[CORE].context)
  }

  static {
    BasePool.prototype.query = function (this: BasePool, config: unknown, values: unknown, callback: unknown) {
      return this[QUERY](newDispatch(), config, values, callback)
    } as BasePool['query']
  }

  override connect(): Promise<pg.PoolClient>
  override connect(callback: Parameters<pg.Pool['connect']>[0]): void
  override connect(callback?: Acquired): Promise<unknown> | undefined {
    if (!callback) return promised((settle) => this[ACQUIRE](settle, undefined, true))
    const scope = Scope.current()
    this[ACQUIRE]((...outcome) => Scope.enter(scope, () => callback(...outcome)), undefined, true)
    return undefined
  }

  /** Callers that are waiting are served first. pg would leave them waiting for ever. */
  override end(): Promise<void>
  override end(callback: () => void): void
  override end(callback?: Queried): Promise<unknown> | undefined {
    if (!callback) return promised((settle) => this.end(settle as () => void))
    if (this.#closing) return void callback(new Error('Called end on pool more than once'))
    this.#closing = true
    this[CORE].whenDrained(() => {
      super.end(() => {
        this[CORE].close()
        callback(undefined)
      })
      for (const free of this.#resetting) free()
      // Nobody waits for these any more, and in an outage they would keep trying until the deadline.
      for (const client of this.#internals._clients) if (client._connecting) void client.end()
    })
    return undefined
  }

  /** An idle client that breaks is dropped. With no listener, pg would also crash the process. */
  override emit(event: string | symbol, ...args: unknown[]): boolean {
    if (event !== 'error' || this.listenerCount('error') > 0) return super.emit(event, ...args)
    if ((args[0] as Error).name === 'StateLostError') warn('stateLost', (args[0] as Error).message)
    return false
  }

  [QUERY](dispatch: Dispatch, given: unknown, values: unknown, callback: unknown): unknown {
    if (typeof given === 'function') return super.query(given as never)
    if (typeof values === 'function') return this[QUERY](dispatch, given, undefined, values)
    if (!callback) return promised((settle) => this[QUERY](dispatch, given, values, settle))
    const { scope } = dispatch
    const isConfig = typeof given === 'object' && given !== null && !('submit' in given)
    const config = isConfig ? copyConfig(given) : given
    dispatch.brief = true
    dispatch.bind ??= this[COPY](config, values)
    const settle: Queried = (error, result) => {
      try {
        Scope.enter(scope, () => (error ? (callback as Queried)(error) : (callback as Queried)(undefined, result)))
      } finally {
        scope?.close()
      }
    }
    // The call may commit from now on, though no session has it yet.
    scope?.open()
    let retries = 0
    const run: Acquired = (refusal, client, release) => {
      if (!client) return settle(refusal)
      const done: Queried = (error, result) => {
        release(error)
        const again = error && !dispatch.streams && client[CONDUIT].session?.isReplaceableAfter(error)
        if (again && retries++ < this[CORE].context.settings.maxRetries) this[ACQUIRE](run)
        else settle(error, result)
      }
      try {
        client[QUERY](dispatch, config, values, done)
      } catch (error) {
        done(error as Error)
      }
    }
    this[ACQUIRE](run)
    return undefined
  }

  /** `isLoan`: the application holds the client itself, so it can leak it. */
  [ACQUIRE](callback: Acquired, signal?: AbortSignal, isLoan: boolean = false): void {
    const core = this[CORE]
    const queue = this.#internals._pendingQueue
    const watchLoan = isLoan ? core.traceLoan() : undefined
    let pending: unknown
    let ticket: Ticket
    try {
      if (this.#closing) throw new Error(ENDED)
      ticket = core.wait((error) => {
        const place = queue.indexOf(pending)
        if (place >= 0) queue.splice(place, 1)
        callback(error, undefined, NOTHING_TO_RELEASE)
      }, signal)
    } catch (error) {
      process.nextTick(callback, error, undefined, NOTHING_TO_RELEASE)
      return
    }
    const waiting = queue.length
    super.connect((error, client) => {
      if (!ticket.redeem()) client?.release()
      else if (client) callback(undefined, client as Borrowed, this.#lend(client as Borrowed, isLoan, watchLoan?.()))
      else callback(error, undefined, NOTHING_TO_RELEASE)
    })
    pending = queue[waiting]
  }

  #lend(client: Borrowed, isLoan: boolean, endWatch: (() => void) | undefined): Release {
    const conduit = client[CONDUIT]
    const session = conduit.session as Session<PgRequest>
    const giveBack = client.release
    let released = false
    let returned = false
    const free = (error?: Error | boolean): void => {
      if (returned) return
      returned = true
      conduit.onBroke = undefined
      this.#resetting.delete(free)
      endWatch?.()
      session.returned()
      giveBack(error || session.broken)
    }
    conduit.inSetUp = false
    conduit.onBroke = free
    client.release = (error) => {
      if (released) throw new Error('Release called on client which has already been released to the pool.')
      released = true
      if (error || returned || session.clean || this.ending) return free(error)
      this.#resetting.add(free)
      if (isLoan) void session.vacate().then((isFit) => free(!isFit || undefined))
      else void session.reset().then(() => free())
    }
    return client.release
  }

  /** The wait for a client can be long, and the caller may reuse its array meanwhile. */
  [COPY](config: unknown, given: unknown): Buffer | undefined {
    const { values, binary, submit } =
      typeof config === 'object' ? ((config ?? {}) as Record<string, unknown>) : NO_CONFIG
    if (submit || !(given || values)) return undefined
    try {
      return encodeParameters(
        given || values,
        Boolean(binary || (this.options as pg.Defaults).binary || pg.defaults.binary),
      )
    } catch {
      // The client meets the same error, and reports it as pg does.
      return undefined
    }
  }

  get #internals(): PoolInternals {
    return this as unknown as PoolInternals
  }
}

const NO_CONFIG: Record<string, unknown> = {}

/** Returns the acquire timeout. pg takes numbers as text too, as they come from the environment. */
function checkSizes({ max, min, idleTimeoutMillis, connectionTimeoutMillis, Client: Custom }: PoolConfig): number {
  if (max) checkCount('max', Number(max))
  if (min) checkCount('min', Number(min), 0)
  if (idleTimeoutMillis) checkNumber('idleTimeoutMillis', Number(idleTimeoutMillis), 0)
  if (Custom && Custom !== (Client as unknown) && !(Custom.prototype instanceof Client)) {
    throw new OptionError('Client', "must extend ridethrough's Client")
  }
  if (connectionTimeoutMillis == null) return DEFAULT_ACQUIRE_TIMEOUT
  return checkNumber('connectionTimeoutMillis', Number(connectionTimeoutMillis), 0, 2 ** 31 - 1)
}

export function promised<T>(start: (settle: (error: Error | undefined, value?: T) => void) => void): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    start((error, value) => (error ? reject(error) : resolve(value as T)))
  }).catch((error: unknown) => {
    // As pg does, so that the stack leads to the caller and not to a socket.
    if (error instanceof Error) Error.captureStackTrace(error)
    throw error
  })
}
