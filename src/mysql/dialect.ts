import type { EventEmitter } from 'node:events'
import type { Context } from '../engine/context.js'
import type { Dialect } from '../engine/dialect.js'
import { openContext } from '../engine/pool-core.js'
import { WRITE } from '../engine/sql-effects.js'
import { type Config, credentialsOf } from './config.js'
import { barsLedger, connectFault, DEADLOCK, lossCause } from './faults.js'
import { AUTOCOMMIT, copyConfig, type DriverConfig } from './internals.js'
import { KEYS } from './ledger-sql.js'
import { MysqlLink } from './link.js'
import { type MysqlRequest, ownRequest, type Result } from './request.js'
import { Storage } from './storage.js'
import type { Row } from './wire.js'

export interface Source {
  readonly context: Context<MysqlRequest>
  release(): void
}

const ENDED = {
  ...{ fieldCount: 0, affectedRows: 0, insertId: 0, info: '' },
  ...{ serverStatus: AUTOCOMMIT, warningStatus: 0, changedRows: 0 },
}

/** Bytes mean the same under every character set and sql_mode. */
const hex = (text: string): string => `x'${Buffer.from(text).toString('hex')}'`

/** `base` is read at each connect, because applications rotate the password in it. */
export function openSource({ endpoints, settings }: Config, base: DriverConfig, audience: EventEmitter): Source {
  const storage = new Storage(async (sql) => {
    const primary = source.context.cluster.find('writable')
    if (!primary) throw new Error('there is no primary to ask')
    return primary.monitor.run((link) => (link as MysqlLink).aside(() => (link as MysqlLink).ask(sql)))
  })
  const dialect: Dialect<MysqlRequest> = {
    endpoints,
    credentials: () => credentialsOf(base),
    conflict: { code: 'ER_LOCK_DEADLOCK', errno: DEADLOCK, sqlState: '40001' },
    connectFault,
    lossCause,
    barsLedger,
    endResult: (): Result => [{ ...ENDED }],

    link: (endpoint) =>
      new MysqlLink(copyConfig(base, { ...(!base.socketPath && endpoint), connectTimeout: 0 }), storage),

    async claimKey(run, ledger, key) {
      const table = `${ledger}.${KEYS}`
      const lock = `INSERT INTO ${table} VALUES (${hex(key)}, NULL, UTC_TIMESTAMP(3)) ON DUPLICATE KEY UPDATE name = name`
      await run(keyRequest(ledger, lock))
      // A locking read sees the latest commit, and leaves the transaction's snapshot to the caller's first read.
      const read = `SELECT HEX(value) FROM ${table} WHERE name = ${hex(key)} AND expires_at > UTC_TIMESTAMP(3) LIMIT 1 FOR UPDATE`
      const [rows] = (await run(keyRequest(ledger, read))) as Result
      const kept = (rows as Row[])[0]?.[0]
      return kept ? Buffer.from(kept, 'hex').toString() : null
    },

    async storeKey(run, ledger, key, value, keepMillis) {
      const expiry = `UTC_TIMESTAMP(3) + INTERVAL ${Math.round(keepMillis * 1000)} MICROSECOND`
      const store = `UPDATE ${ledger}.${KEYS} SET value = ${hex(value)}, expires_at = ${expiry} WHERE name = ${hex(key)}`
      await run(keyRequest(ledger, store))
    },
  }
  const source: Source = openContext(dialect, settings, 'primary', audience)
  return source
}

/** Its text is new each time and holds the application's data, so another stands for it in the classifier's cache. */
function keyRequest(ledger: string, text: string): MysqlRequest {
  return { ...ownRequest(WRITE, text), outline: `DELETE FROM ${ledger}.${KEYS}` }
}
