import { LRUCache } from 'lru-cache'
import { type TableName, writtenTables } from './classify.js'
import type { Wire } from './wire.js'

/** Another program may change a table's engine. Our own DDL clears what we know at once. */
const TRUSTED_FOR = 60_000
const MOST_TABLES = 10_000
/** Stands for every table of the current database, when a text does not tell what it writes. */
const ANY_TABLE: readonly TableName[] = [{ name: '' }]
const CANNOT_ROLL_BACK = "engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')"

/** Knows which writes a rollback would not undo, and which therefore must never be sent twice. */
export class Storage {
  readonly #irreversible = new LRUCache<string, boolean>({ max: MOST_TABLES, ttl: TRUSTED_FOR, ttlResolution: 1000 })

  forget(): void {
    this.#irreversible.clear()
  }

  /** Undefined if the server has to be asked. */
  known(text: string, database: string | undefined): boolean | undefined {
    for (const table of writtenTables(text) ?? ANY_TABLE) {
      const irreversible = this.#irreversible.get(keyOf(table, database))
      if (irreversible !== false) return irreversible
    }
    return false
  }

  async lookUp(wire: Wire, text: string, database: string | undefined): Promise<boolean> {
    for (const table of writtenTables(text) ?? ANY_TABLE) {
      const key = keyOf(table, database)
      const irreversible = this.#irreversible.get(key) ?? (await askServer(wire, table))
      if (irreversible !== undefined) this.#irreversible.set(key, irreversible)
      if (irreversible) return true
    }
    return false
  }
}

function keyOf({ schema, name }: TableName, database: string | undefined): string {
  return `${schema ?? database}\0${name}`
}

/** Undefined for a table that is temporary or missing. */
async function askServer({ ask, connection }: Wire, table: TableName): Promise<boolean | undefined> {
  const schema = table.schema === undefined ? 'DATABASE()' : connection.escape(table.schema)
  const name = connection.escape(table.name)
  const tables = `information_schema.tables WHERE table_schema = ${schema}`
  if (table.name !== '') {
    const [row] = await ask(`SELECT ${CANNOT_ROLL_BACK}, table_type = 'VIEW' OR EXISTS (
      SELECT 1 FROM information_schema.triggers WHERE event_object_schema = ${schema} AND event_object_table = ${name})
      FROM ${tables} AND table_name = ${name} LIMIT 1`)
    if (!row) return undefined
    const [irreversible, writesElsewhere] = row
    if (irreversible === '1' || writesElsewhere !== '1') return irreversible === '1'
  }
  // A view, a trigger or a function may write to any table.
  return (await ask(`SELECT 1 FROM ${tables} AND ${CANNOT_ROLL_BACK} LIMIT 1`)).length > 0
}
