import type { Marker } from '../engine/dialect.js'
import type { PgRequest } from './request.js'

const MARK_FUNCTION = '.mark('

/** `asOwner` inserts the row itself, at a third of the function's cost. It fails under SET ROLE or when read-only. */
export function markerSql({ ledger, socket }: Marker, asOwner: boolean): string {
  return asOwner
    ? `INSERT INTO ${ledger}.commits (socket, n, committed) VALUES ('${socket}', $1, true)`
    : `SELECT ${ledger}${MARK_FUNCTION}'${socket}', $1, NULL)`
}

/** The statement and its marker as one, so that the marker can hold the command tag. Gives (marked, tag). */
export function storedSql({ text, command }: PgRequest, { ledger, socket, n }: Marker, asOwner: boolean): string {
  const tag = `pg_catalog.concat('${command === 'INSERT' ? 'INSERT 0' : command} ', pg_catalog.count(*))`
  const trimmed = text.trimEnd()
  const statement = trimmed.endsWith(';') ? trimmed.slice(0, -1) : trimmed
  const marker = asOwner
    ? `INSERT INTO ${ledger}.commits (socket, n, committed, result)
      SELECT '${socket}', ${n}, true, ${tag} FROM ridethrough RETURNING committed, result`
    : `SELECT ${ledger}${MARK_FUNCTION}'${socket}', ${n}, ${tag}), ${tag} FROM ridethrough`
  return `WITH ridethrough AS (${statement}\nRETURNING 1) ${marker}`
}

export function failedInMark(error: Error): boolean {
  return (error as { where?: string }).where?.includes(`${MARK_FUNCTION}uuid,bigint,text)`) === true
}
