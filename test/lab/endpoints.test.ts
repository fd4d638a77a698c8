import pg from 'pg'
import { afterAll, beforeAll, beforeEach, expect, it, onTestFinished } from 'vitest'
import type { Endpoint } from '../../src/lab/cluster.js'
import { startHaproxy } from '../../src/lab/haproxy.js'
import { startPgBouncer } from '../../src/lab/pgbouncer.js'
import { type PostgresCluster, startPostgres } from '../../src/lab/postgres.js'
import { startSplittingEndpoint } from '../support/splitting-endpoint.js'

let cluster: PostgresCluster
beforeAll(async () => {
  cluster = await startPostgres({ auth: 'trust' })
})
beforeEach(() => cluster.heal())
afterAll(() => cluster?.stop())

function stoppedAfterwards<E extends Endpoint>(endpoint: E) {
  onTestFinished(() => endpoint.stop())
  return endpoint
}

async function dial({ url }: Endpoint) {
  const client = new pg.Client({ connectionString: url }).on('error', () => {})
  await client.connect()
  return async (text: string, values?: unknown[]) =>
    (await client.query({ text, values, rowMode: 'array' })).rows[0]?.[0]
}

const WHICH_NODE = "SELECT current_setting('cluster_name')"

it('has HAProxy follow the primary, even when the old one comes back as a standby', async () => {
  const haproxy = stoppedAfterwards(await startHaproxy(cluster))
  const { primary, standby } = cluster
  expect(await (await dial(haproxy))(WHICH_NODE)).toBe(primary.name)
  await primary.restart({ asStandby: true })
  await standby.promote()
  await haproxy.settled()
  for (let n = 0; n < 3; n++) expect(await (await dial(haproxy))(WHICH_NODE)).toBe(standby.name)
})

it.each([
  ['session', 2],
  ['transaction', 1],
] as const)('has PgBouncer in %s mode serve two clients with %i backends', async (mode, backends) => {
  const bouncer = stoppedAfterwards(await startPgBouncer(cluster, { mode }))
  const [one, other] = [await dial(bouncer), await dial(bouncer)]
  expect(new Set([await one('SELECT pg_backend_pid()'), await other('SELECT pg_backend_pid()')]).size).toBe(backends)
})

it('splits plain reads from all else, as a cloud endpoint does', async () => {
  const endpoint = stoppedAfterwards(await startSplittingEndpoint(cluster))
  const { primary, standby } = cluster
  const ask = await dial(endpoint)
  expect(await ask(WHICH_NODE)).toBe(standby.name)
  expect(await ask(`${WHICH_NODE} WHERE 1 = $1`, [1])).toBe(standby.name)
  expect(await ask(`/*FORCE_MASTER*/ ${WHICH_NODE}`)).toBe(primary.name)
  await ask('BEGIN')
  expect(await ask(WHICH_NODE)).toBe(primary.name)
  await ask('CREATE TABLE written ()')
  await ask('COMMIT')
  expect(await ask(WHICH_NODE)).toBe(standby.name)
  expect(endpoint.sentToStandby).toHaveLength(3)

  await primary.kill()
  await standby.promote()
  await expect(ask('SHOW port')).rejects.toThrow()
  expect(await (await dial(endpoint))(WHICH_NODE)).toBe(standby.name)
})
