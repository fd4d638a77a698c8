import { Pool } from 'ridethrough/pg'
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest'
import { CLEAN } from '../../src/drill/audit.js'
import { FAULTS } from '../../src/drill/faults.js'
import { type OrderClient, runTrial, type TrialResult } from '../../src/drill/trial.js'
import type { Endpoint } from '../../src/lab/cluster.js'
import { startHaproxy } from '../../src/lab/haproxy.js'
import { startPgBouncer } from '../../src/lab/pgbouncer.js'
import { type PostgresCluster, startPostgres } from '../../src/lab/postgres.js'
import { startSplittingEndpoint } from '../support/splitting-endpoint.js'

let cluster: PostgresCluster
beforeAll(async () => {
  cluster = await startPostgres({ auth: 'trust' })
})
afterAll(() => cluster?.stop())

async function portOf(starting: Promise<Endpoint>) {
  const endpoint = await starting
  onTestFinished(() => endpoint.stop())
  return endpoint.port
}

const bouncerOnEachNode = (mode) =>
  Promise.all(cluster.nodes.map(({ port }) => portOf(startPgBouncer(cluster, { mode, target: port }))))

/** Each starts its proxies, and gives either one port for the cluster or one for each node. */
const SET_UPS: Record<string, () => Promise<number[]>> = {
  HAProxy: async () => [await portOf(startHaproxy(cluster))],
  'HAProxy that keeps old sessions': async () => [await portOf(startHaproxy(cluster, { closeSessions: false }))],
  'PgBouncer in session mode': () => bouncerOnEachNode('session'),
  'PgBouncer in transaction mode': () => bouncerOnEachNode('transaction'),
  'PgBouncer in front of HAProxy': async () => {
    const target = await portOf(startHaproxy(cluster))
    return [await portOf(startPgBouncer(cluster, { mode: 'transaction', target }))]
  },
  'an endpoint that splits reads': async () => [await portOf(startSplittingEndpoint(cluster))],
}

/** Each of four writers commits in another way. */
function writeEveryWay(connectionString: string, table: string): OrderClient {
  const pool = new Pool({ connectionString })
  const insert = `INSERT INTO ${table} VALUES ($1)`
  const ways = [
    (token) => pool.query(insert, [token]),
    (token) => pool.query(`${insert} RETURNING token`, [token]),
    (token) => pool.transaction((tx) => tx.query(insert, [token])),
    async (token) => {
      const client = await pool.connect()
      try {
        await client.query('BEGIN')
        await client.query(insert, [token])
        await client.query('COMMIT')
      } finally {
        client.release()
      }
      await pool.query('SELECT 1')
    },
  ]
  return { write: (token, writer) => ways[writer](token), end: () => pool.end() }
}

const LOAD = { writers: 4, pause: 2 }

function expectClean({ contenders, hadOutage }: TrialResult) {
  for (const result of contenders) {
    expect.soft(result.errorKinds, result.name).toEqual({})
    expect.soft(result, result.name).toMatchObject(CLEAN)
    if (hadOutage) expect.soft(result.lag, result.name).not.toBeNull()
  }
}

it.each(['kill', 'silent', 'back-as-standby', 'restart-then-kill'] as const)(
  'rides through the fault "%s" behind every proxy',
  async (fault) => {
    const contenders = Object.entries(SET_UPS).map(([name, start]) => ({
      name,
      open: async ({ table }) => writeEveryWay(cluster.urlFor(...(await start())), table),
    }))
    expectClean(await runTrial(cluster, FAULTS[fault], contenders, LOAD))
  },
)

it.each(Object.keys(SET_UPS))('rides through replies that are lost on their way from %s', async (name) => {
  await cluster.heal()
  const ports = await SET_UPS[name]()
  const via = (node) => ports[cluster.nodes.indexOf(node)] ?? ports[0]
  const open = ({ url, table }) => writeEveryWay(url, table)
  expectClean(await runTrial(cluster, FAULTS['lost-replies'], [{ name, open }], { ...LOAD, via }))
})

it('rides through replies that are lost between the server and PgBouncer', async () => {
  const contenders = (['session', 'transaction'] as const).map((mode) => ({
    name: mode,
    async open({ primaryUrl, table }) {
      const port = await portOf(startPgBouncer(cluster, { mode, target: Number(new URL(primaryUrl).port) }))
      return writeEveryWay(cluster.urlFor(port), table)
    },
  }))
  expectClean(await runTrial(cluster, FAULTS['lost-replies'], contenders, LOAD))
})
