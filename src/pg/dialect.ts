import type pg from 'pg'
import type { Dialect } from '../engine/dialect.js'
import { WRITE } from '../engine/sql-effects.js'
import type { Config } from './config.js'
import { barsLedger, connectFault, lossCause } from './faults.js'
import { type Lessons, PgLink } from './link.js'
import { countResult, ownRequest, type PgRequest } from './request.js'

export function createDialect({ endpoints, credentials, settings, driverOptions }: Config): Dialect<PgRequest> {
  const lessons: Lessons = {
    lacksHistory: false,
    needsDefiner: false,
    unstorable: new Set(),
    autoPrepare: settings.autoPrepare,
  }
  return {
    endpoints,
    credentials: () => ['pg', ...credentials],
    conflict: { code: '40001', severity: 'ERROR' },
    connectFault,
    lossCause,
    barsLedger,
    endResult: countResult,
    link: (endpoint, purpose) => new PgLink(driverOptions(endpoint), lessons, purpose === 'monitor'),

    async claimKey(run, ledger, key) {
      const result = await run(ownRequest(WRITE, `SELECT ${ledger}.claim_key($1)`, [key]))
      return (result as pg.QueryArrayResult).rows[0]?.[0] ?? null
    },

    async storeKey(run, ledger, key, value, keepMillis) {
      await run(ownRequest(WRITE, `SELECT ${ledger}.store_key($1, $2, $3)`, [key, value, keepMillis / 1000]))
    },
  }
}
