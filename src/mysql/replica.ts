import type { Monitor } from '../engine/monitor.js'
import type { ReplicaQueryOptions } from '../engine/replicas.js'
import { refuse } from '../policy/options.js'
import { BasePool, CORE, EXECUTE, QUERY } from './base-pool.js'
import { classify } from './classify.js'
import { CONDUIT, type PoolConnection } from './connection.js'
import { isNodeFault } from './faults.js'
import { type Callback, copyConfig, type Options } from './internals.js'
import { type MysqlRequest, ownRequest, type Result } from './request.js'
import { copyValues } from './values.js'

export type Method = 'query' | 'execute'

const READ_ONLY = 'SET SESSION TRANSACTION READ ONLY'

/** Behind `pool.replica`: one pool for each standby, with the same options and hooks as the primary's. */
export class ReplicaPools {
  readonly #primary: BasePool
  readonly #acquireTimeout: number
  readonly #pools = new Map<Monitor<MysqlRequest>, BasePool>()
  #ended = false

  constructor(primary: BasePool, acquireTimeout: number) {
    this.#primary = primary
    this.#acquireTimeout = acquireTimeout
  }

  async read(method: Method, given: string | Options, givenValues: unknown): Promise<Result> {
    const named: Options = typeof given === 'string' ? { sql: given } : given
    if (typeof named?.sql !== 'string') refuse(`the argument of replica.${method}()`, 'SQL, or options with sql', given)
    const { failover = {}, ...rest } = named
    const core = this.#primary[CORE]
    const consistency = core.replicas.consistencyOf(failover as ReplicaQueryOptions)
    const options = { ...rest, sql: named.sql, values: copyValues(givenValues ?? named.values) }
    const statement = classify(options.sql)
    const read = (standby: Monitor<MysqlRequest> | undefined): Promise<Result> =>
      new Promise((resolve, reject) => {
        const done: Callback = (error, rows, fields) => (error ? reject(error) : resolve([rows, fields]))
        const pool = this.#poolFor(standby)
        // A transaction would cost two more round trips, which a session that is read-only can do without.
        const readOnly = pool === this.#primary || pool.config.resetOnRelease || statement.kind !== 'read'
        pool[method === 'query' ? QUERY : EXECUTE]({ readOnly }, options, undefined, done)
      })
    if (this.#ended) return read(undefined)
    return core.replicas.read(statement, consistency, read, (error) => !isNodeFault(error))
  }

  async end(): Promise<void> {
    this.#ended = true
    await Promise.all([...this.#pools.values()].map((pool) => new Promise((resolve) => pool.end(resolve))))
  }

  #poolFor(standby: Monitor<MysqlRequest> | undefined): BasePool {
    const primary = this.#primary
    if (!standby || this.#ended) return primary
    let pool = this.#pools.get(standby)
    if (!pool) {
      const context = { ...primary[CORE].context, target: standby }
      const config = { ...primary.config, connectionConfig: copyConfig(primary.config.connectionConfig) }
      pool = new BasePool(config, this.#acquireTimeout, () => ({ context, release: () => {} }))
      // Applications set up each connection here: its time zone, its SQL mode.
      pool.on('connection', (connection) => primary.emit('connection', connection))
      pool.on('connection', forbidWrites)
      this.#pools.set(standby, pool)
    }
    return pool
  }
}

/** A view can hide a write, which a standby would take once it has been promoted. */
function forbidWrites({ [CONDUIT]: { session } }: PoolConnection): void {
  const request = ownRequest(classify(READ_ONLY), READ_ONLY)
  session.submit({ type: 'statement', request }, {}, (error) => error && session.break(error))
}
