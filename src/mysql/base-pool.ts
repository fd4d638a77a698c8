import { AsyncResource } from 'node:async_hooks'
import { PoolCore, type Ticket } from '../engine/pool-core.js'
import { Scope } from '../engine/scope.js'
import type { Dispatch } from './conduit.js'
import { CONDUIT, PoolConnection } from './connection.js'
import { deliver } from './delivery.js'
import type { Source } from './dialect.js'
import { type Callback, type Command, type DriverPoolConfig, driver, type Options } from './internals.js'
import type { MysqlRequest } from './request.js'
import { copyValues } from './values.js'

export const CORE = Symbol('core')
export const ACQUIRE = Symbol('acquire')
export const QUERY = Symbol('query')
export const EXECUTE = Symbol('execute')

/** Who gets a connection: the application, `transaction()`, or one query. */
type Borrower = 'application' | 'transaction' | 'query'
type Acquired = (error: Error | null | undefined, connection?: PoolConnection) => void

const CLOSED = 'Pool is closed.'

/** mysql2's pool with our connections, a bounded queue, and no connection handed on inside a transaction. */
export class BasePool extends driver.Pool {
  readonly [CORE]: PoolCore<MysqlRequest>
  /** For each connection that is checked out, what ends its loan. */
  readonly #loans = new Map<PoolConnection, () => void>()
  /** Queries and transactions of ours that have a connection or wait for one. `end` lets them finish. */
  #working = 0
  #onFinished: (() => void) | undefined
  #ended: Promise<unknown> | undefined

  constructor(config: DriverPoolConfig, acquireTimeout: number, open: (pool: BasePool) => Source) {
    super({ config })
    this[CORE] = new PoolCore(open(this), acquireTimeout, () => ({
      total: this._allConnections.length,
      idle: this._freeConnections.length,
      waiting: this[CORE].waiting,
      max: config.connectionLimit || Infinity,
    }))
  }

  override getConnection(callback: Callback): void {
    const scope = Scope.current()
    this[ACQUIRE]('application', (...outcome) => Scope.enter(scope, () => callback(...outcome)))
  }

  override releaseConnection(connection: PoolConnection): void {
    const endLoan = this.#loans.get(connection)
    this.#loans.delete(connection)
    const conduit = connection[CONDUIT]
    // mysql2's typings allow the promise wrapper here.
    if (!conduit) return void connection.release()
    const { onLoan } = conduit
    conduit.onLoan = false
    conduit.session.returned()
    if (!connection._pool) {
      const next = this._connectionQueue.shift()
      if (next) process.nextTick(() => this.#take(next))
    } else if (conduit.session.broken) connection.destroy()
    else if (conduit.session.clean) super.releaseConnection(connection)
    else {
      const cleared = onLoan ? conduit.session.vacate() : conduit.session.reset().then(() => true)
      void cleared.then(
        (isFit) => connection._pool && (isFit ? this.releaseConnection(connection) : connection.destroy()),
      )
    }
    endLoan?.()
  }

  query(sql: unknown, values?: unknown, callback?: unknown): Command {
    return this[QUERY]({}, sql, values, callback)
  }

  execute(sql: unknown, values?: unknown, callback?: unknown): void {
    if (typeof values === 'function') this[EXECUTE]({}, sql, [], values as Callback)
    else this[EXECUTE]({}, sql, values, callback as Callback)
  }

  /** Callers that are waiting are served first. mysql2 would fail them. */
  override end(callback?: Callback): void {
    this.#ended ??= this.#end()
    void this.#ended.then((error) => callback && process.nextTick(callback, error))
  }

  [QUERY](dispatch: Dispatch, sql: unknown, values: unknown, callback: unknown): Command {
    const command = driver.createQuery(sql, values, callback, this.config.connectionConfig)
    Object.assign(command, { values: copyValues(Reflect.get(command, 'values')) })
    this.#once(
      dispatch,
      (connection) => connection.query(command),
      (error) => deliver(command, error),
    )
    return command
  }

  [EXECUTE](dispatch: Dispatch, sql: unknown, given: unknown, callback: Callback): void {
    const values = copyValues(given)
    const options = sql as Options
    const copy = typeof sql === 'object' ? { ...options, sql: options.sql, values: copyValues(options.values) } : sql
    this.#once(dispatch, (connection) => connection.execute(copy, values, callback), callback)
  }

  [ACQUIRE](borrower: Borrower, callback: Acquired, signal?: AbortSignal): void {
    const core = this[CORE]
    const watchLoan = borrower === 'query' ? undefined : core.traceLoan()
    const weight = borrower === 'application' ? 0 : 1
    const fail = (error: Error): void => {
      this.#work(-weight)
      callback(error)
    }
    const lend: Acquired = (error, connection) => {
      if (!ticket.redeem()) return void connection?.release()
      if (!connection) return fail(error as Error)
      const endWatch = watchLoan?.()
      connection[CONDUIT].onLoan = borrower === 'application'
      this.#loans.set(connection, () => {
        endWatch?.()
        this.#work(-weight)
      })
      callback(null, connection)
    }
    const giveUp = (error: Error): void => {
      this.#leaveQueue(lend as Callback)
      fail(error)
    }
    let ticket: Ticket
    try {
      if (this.#ended) throw new Error(CLOSED)
      ticket = core.wait(giveUp, signal)
    } catch (error) {
      process.nextTick(callback, error)
      return
    }
    this.#work(weight)
    this.#take(lend as Callback)
  }

  /** Runs one command on a connection of its own. */
  #once(
    dispatch: Dispatch,
    send: (connection: PoolConnection) => Command,
    fail: (error: Error) => void,
    moves: number = 0,
  ): void {
    const scope = Scope.current()
    // The call may commit from now on, though no session has it yet.
    scope?.open()
    const acquired: Acquired = (refusal, connection) => {
      try {
        if (!connection) throw refusal
        const release = (): void => connection.release()
        const move: Dispatch['move'] = (again) => {
          sent.off('end', release)
          release()
          this.#once(
            dispatch,
            (other) => again(other[CONDUIT]),
            (error) => deliver(sent, error),
            moves + 1,
          )
        }
        const mayMove = moves < this[CORE].context.settings.maxRetries
        const own = { readOnly: dispatch.readOnly, scope, brief: true, move: mayMove ? move : undefined }
        const sent: Command = connection[CONDUIT].using(own, () => send(connection))
        sent.on('end', release)
      } catch (error) {
        connection?.release()
        Scope.enter(scope, () => fail(error as Error))
      } finally {
        scope?.close()
      }
    }
    // A connection is handed over in the context of its last user, whose trace would get this query's span.
    const caller = new AsyncResource('RidethroughQuery')
    this[ACQUIRE]('query', (refusal, connection) => caller.runInAsyncScope(acquired, undefined, refusal, connection))
  }

  /** mysql2's `getConnection`, except that a new connection is one of ours. */
  #take(callback: Callback): void {
    const { connectionLimit } = this.config
    const isFull = connectionLimit !== 0 && this._allConnections.length >= connectionLimit
    if (this._closed || isFull || this._freeConnections.length > 0) {
      super.getConnection(callback)
      return
    }
    const connection = new PoolConnection(this, this[CORE].context)
    this._allConnections.push(connection)
    connection.connect((error) => {
      if (error) return callback(error)
      // Its queries belong to the connection, and must not stop the borrower's function from running again.
      connection[CONDUIT].using({ setsUp: true, scope: undefined }, () => this.emit('connection', connection))
      this.emit('acquire', connection)
      callback(null, connection)
    })
  }

  /** The caller that gives up has usually waited longest. */
  #leaveQueue(callback: Callback): void {
    const queue = this._connectionQueue
    let place = 0
    while (place < queue.length && queue.get(place) !== callback) place++
    if (place < queue.length) queue.removeOne(place)
  }

  #work(change: number): void {
    this.#working += change
    if (this.#working === 0) this.#onFinished?.()
  }

  async #end(): Promise<unknown> {
    const core = this[CORE]
    await new Promise<void>((resolve) => core.whenDrained(resolve))
    await new Promise<void>((resolve) => {
      this.#onFinished = resolve
      this.#work(0)
    })
    // Their callers have given up, and they may be waiting out an outage.
    for (const connection of this._allConnections.toArray()) if (!connection.authorized) connection.destroy()
    const error = await new Promise((resolve) => super.end(resolve))
    for (const endLoan of this.#loans.values()) endLoan()
    core.close()
    return error
  }
}
