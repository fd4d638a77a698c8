import pRetry from 'p-retry'
import pg from 'pg'
import { Pool } from 'ridethrough/pg'
import type { Contender, OrderClient, Target } from '../src/drill/trial.js'

const POOL_SIZE = 20
const RETRIES = { retries: 1000, minTimeout: 50, maxTimeout: 250, randomize: true }

export const SHAPES = ['transaction', 'autocommit'] as const
type Shape = (typeof SHAPES)[number]

const insertInto = (table: string): string => `INSERT INTO ${table} (token) VALUES ($1) RETURNING token`

function openOurs({ url, table }: Target, shape: Shape): OrderClient {
  const pool = new Pool({ connectionString: url, max: POOL_SIZE })
  const sql = insertInto(table)
  return {
    write: (token) =>
      shape === 'autocommit' ? pool.query(sql, [token]) : pool.transaction((tx) => tx.query(sql, [token])),
    end: () => pool.end(),
  }
}

/** pg as a careful team would tune it: short timeouts, quick retries, and an address that moves with no delay. */
function openPeer({ primaryUrl, table }: Target, shape: Shape): OrderClient {
  const url = new URL(primaryUrl)
  const pool = new pg.Pool({
    connectionString: url.href,
    max: POOL_SIZE,
    connectionTimeoutMillis: 1000,
    query_timeout: 1000,
  })
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}))
  const sql = insertInto(table)
  const transact = async (token: string): Promise<void> => {
    const client = await pool.connect()
    try {
      await client.query('BEGIN')
      await client.query(sql, [token])
      await client.query('COMMIT')
      client.release()
    } catch (error) {
      // Closing rolls back, and unlike ROLLBACK costs no second timeout.
      client.release(true)
      throw error
    }
  }
  return {
    write: (token) =>
      pRetry<unknown>(() => (shape === 'autocommit' ? pool.query(sql, [token]) : transact(token)), RETRIES),
    moveTo: (port) => {
      url.port = String(port)
      pool.options.connectionString = url.href
    },
    end: () => pool.end(),
  }
}

export const CONTENDERS: readonly Contender[] = SHAPES.flatMap((shape) => [
  { name: `ridethrough ${shape}`, open: (target: Target) => openOurs(target, shape) },
  { name: `peer ${shape}`, open: (target: Target) => openPeer(target, shape) },
])
