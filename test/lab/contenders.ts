import pg from 'pg'
import type { Contender, OrderClient, Target } from '../../src/drill/trial.js'
import { retry } from '../../src/policy/retry.js'

function openPg({ primaryUrl, table }: Target, listens: boolean): OrderClient {
  const url = new URL(primaryUrl)
  const pool = new pg.Pool({ connectionString: url.href })
  if (listens) pool.on('error', () => {})
  // A client that is checked out reports its own errors, and nobody is listening.
  else void pool.connect()
  return {
    write: (token) => pool.query(`INSERT INTO ${table} VALUES ($1)`, [token]),
    moveTo(port) {
      url.port = String(port)
      pool.options.connectionString = url.href
    },
    // Not awaited: a pool with hung calls ends only with its server.
    end: () => void pool.end(),
  }
}

export const CONTENDERS: Contender[] = [
  { name: 'plain', open: (target) => openPg(target, true) },
  { name: 'deaf', open: (target) => openPg(target, false) },
  {
    name: 'retrying',
    open(target) {
      const client = openPg(target, true)
      const policy = { deadline: '30s', backoff: { base: 5, cap: 50 } }
      return { ...client, write: (token, writer) => retry(() => client.write(token, writer), policy) }
    },
  },
  // An impostor, for the demo to fail.
  { name: 'ridethrough', open: (target) => openPg(target, true) },
]
