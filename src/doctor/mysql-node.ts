import type { Connection, RowDataPacket } from 'mysql2/promise'
import { describeEndpoint, type Endpoint } from '../engine/dialect.js'
import { NODE_TIMEOUT } from './finding.js'
import type { ConnectionLimit, SqlNode } from './sql-node.js'

export const LEDGER_TABLES = ['ridethrough_commits', 'ridethrough_keys'] as const

export interface MysqlLedger {
  /** Null if the URL names none. */
  readonly database: string | null
  readonly missing: readonly string[]
  /** Such as `INSERT on ridethrough_keys`. */
  readonly denied: readonly string[]
  /** Some of the tables whose writes no rollback undoes. */
  readonly nonTransactional: readonly string[]
}

export interface MysqlNode extends SqlNode {
  /** Global variables and status, under lower-case names with `master` for `source`. */
  readonly globals: ReadonlyMap<string, string>
  readonly ledger: MysqlLedger | undefined
}

const PARSE_ERROR = 1064
const NEEDS_PRIVILEGE = 1227
const NO_SUCH_TABLE = 1146
const TABLE_DENIED = [1044, 1142, 1143]

const errno = (error: unknown): number => (error as { errno?: number }).errno ?? 0

export function isOn(value: string | undefined): boolean {
  return value !== undefined && value !== 'OFF' && value !== '0'
}

async function rows(connection: Connection, sql: string): Promise<RowDataPacket[]> {
  return (await connection.query<RowDataPacket[]>({ sql, timeout: NODE_TIMEOUT }))[0]
}

async function readGlobals(connection: Connection): Promise<Map<string, string>> {
  const all = [...(await rows(connection, 'SHOW GLOBAL STATUS')), ...(await rows(connection, 'SHOW GLOBAL VARIABLES'))]
  return new Map(all.map((row) => [row.Variable_name.toLowerCase().replace('_source_', '_master_'), row.Value]))
}

async function readReplica(connection: Connection): Promise<Pick<SqlNode, 'receiving' | 'lag'>> {
  try {
    const [row = {} as RowDataPacket] = await rows(connection, 'SHOW REPLICA STATUS').catch((error) =>
      errno(error) === PARSE_ERROR ? rows(connection, 'SHOW SLAVE STATUS') : Promise.reject(error),
    )
    const threads = [row.Replica_IO_Running ?? row.Slave_IO_Running, row.Replica_SQL_Running ?? row.Slave_SQL_Running]
    const lag = row.Seconds_Behind_Source ?? row.Seconds_Behind_Master ?? null
    return { receiving: threads.every((state) => state === 'Yes'), lag: lag === null ? null : Number(lag) }
  } catch (error) {
    if (errno(error) === NEEDS_PRIVILEGE) return { receiving: null, lag: null }
    throw error
  }
}

/** Preparing a statement checks its rights, through roles and wildcards too, and runs nothing. */
async function mayRun(connection: Connection, sql: string): Promise<boolean> {
  try {
    await rows(connection, `PREPARE ridethrough_doctor FROM ${connection.escape(sql)}`)
    return true
  } catch (error) {
    if (errno(error) !== NO_SUCH_TABLE && !TABLE_DENIED.includes(errno(error))) throw error
    return errno(error) === NO_SUCH_TABLE
  }
}

async function readLedger(connection: Connection): Promise<MysqlLedger> {
  const database = (await rows(connection, 'SELECT DATABASE() AS name'))[0]?.name
  if (!database) return { database: null, missing: [], denied: [], nonTransactional: [] }
  const tables = async (condition: string): Promise<string[]> => {
    const sql = `SELECT table_name AS name FROM information_schema.tables WHERE table_schema = DATABASE() AND ${condition} LIMIT 5`
    return (await rows(connection, sql)).map(({ name }) => name)
  }
  const present = await tables(`table_name IN (${connection.escape(LEDGER_TABLES)})`)
  const missing = LEDGER_TABLES.filter((table) => !present.includes(table))
  const denied: string[] = []
  for (const table of LEDGER_TABLES) {
    const probes = {
      ...(missing.includes(table) && { CREATE: `CREATE TABLE ${table} (n INT)` }),
      SELECT: `SELECT * FROM ${table}`,
      INSERT: `INSERT INTO ${table} VALUES ()`,
      UPDATE: `UPDATE ${table} SET ${await firstColumn(connection, table)} = DEFAULT`,
      DELETE: `DELETE FROM ${table}`,
    }
    for (const [right, sql] of Object.entries(probes)) {
      if (!(await mayRun(connection, sql))) denied.push(`${right} on ${table}`)
    }
  }
  return { database, missing, denied, nonTransactional: await tables("engine IN ('MyISAM', 'Aria', 'MEMORY')") }
}

async function firstColumn(connection: Connection, table: string): Promise<string> {
  const [column] = await rows(
    connection,
    `SELECT column_name AS name FROM information_schema.columns
     WHERE table_schema = DATABASE() AND table_name = '${table}' AND ordinal_position = 1`,
  )
  return connection.escapeId(column?.name ?? 'n')
}

async function readUserLimit(connection: Connection): Promise<ConnectionLimit[]> {
  const [row] = await rows(
    connection,
    `SELECT @@max_user_connections AS cap, COUNT(*) - 1 AS used FROM information_schema.processlist
     WHERE user = SUBSTRING_INDEX(USER(), '@', 1)`,
  )
  return row?.cap > 0 ? [{ name: 'max_user_connections', limit: Number(row?.cap), used: Number(row?.used) }] : []
}

async function read(connection: Connection, address: string): Promise<MysqlNode> {
  const globals = await readGlobals(connection)
  const number = (name: string): number => Number(globals.get(name) ?? 0)
  const timeout = (name: string) => ({ name, millis: number(name) * 1000 })
  const writable = !isOn(globals.get('read_only')) && !isOn(globals.get('innodb_read_only'))
  const idleTimeout = timeout('wait_timeout')
  return {
    address,
    role: writable ? 'primary' : 'standby',
    version: globals.get('version') ?? null,
    ...(writable ? { receiving: null, lag: null } : await readReplica(connection)),
    server: ['server_uuid', 'server_id', 'hostname', 'port'].map((name) => globals.get(name)).join(),
    idleTimeout,
    // Only MariaDB has a timeout for transactions alone.
    abandonTimeouts: globals.has('idle_transaction_timeout')
      ? [timeout('idle_transaction_timeout'), timeout('idle_write_transaction_timeout'), idleTimeout]
      : [idleTimeout],
    limits: [
      { name: 'max_connections', limit: number('max_connections'), used: number('threads_connected') - 1 },
      ...(await readUserLimit(connection)),
    ],
    globals,
    ledger: writable ? await readLedger(connection) : undefined,
  }
}

/** Sends only SHOW, SELECT and PREPARE. */
export async function readMysqlNode(
  { createConnection }: typeof import('mysql2/promise'),
  uri: string,
  endpoint: Endpoint,
): Promise<MysqlNode> {
  const connection = await createConnection({ uri, ...endpoint, connectTimeout: NODE_TIMEOUT })
  // The query reports it too.
  connection.on('error', () => {})
  try {
    const node = await read(connection, describeEndpoint(endpoint))
    await connection.end()
    return node
  } finally {
    connection.destroy()
  }
}
