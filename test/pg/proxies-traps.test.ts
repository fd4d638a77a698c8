// What a pooler or a read-splitting endpoint can do to our own probes, fences and evictions.
import { randomUUID } from 'node:crypto'
import pg from 'pg'
import { Client, CommitUnknownError, type FailoverOptions, NoPrimaryError, Pool } from 'ridethrough/pg'
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest'
import type { Endpoint } from '../../src/lab/cluster.js'
import { startFaultProxy } from '../../src/lab/fault-proxy.js'
import { startPgBouncer } from '../../src/lab/pgbouncer.js'
import { type PostgresCluster, startPostgres } from '../../src/lab/postgres.js'
import { within } from '../../src/lab/wait.js'
import { startSplittingEndpoint } from '../support/splitting-endpoint.js'
import { driver } from './driver.js'

const INSERT = 'INSERT INTO orders VALUES ($1)'
const PID = 'SELECT pg_backend_pid() AS pid'

let cluster: PostgresCluster
beforeAll(async () => {
  cluster = await startPostgres({ auth: 'trust' })
  await cluster.query('CREATE TABLE orders (token text); CREATE TABLE stock AS SELECT 0 AS n')
})
afterAll(() => cluster?.stop())

const copies = async (token: string) => (await cluster.query('SELECT FROM orders WHERE token = $1', [token])).length

/** A client of ours that reaches the endpoint through a fault proxy. */
async function through<E extends Endpoint>(starting: Promise<E>, failover?: FailoverOptions) {
  const endpoint = await starting
  const proxy = await startFaultProxy({ target: endpoint.port })
  const client = new Client({ connectionString: cluster.urlFor(proxy.port), application_name: 'shop', failover })
  onTestFinished(async () => {
    await client.end()
    await Promise.all([proxy.stop(), endpoint.stop()])
  })
  await client.connect()
  return { endpoint, proxy, client }
}

describe('behind PgBouncer', () => {
  const bouncer = (size: number, mode: 'session' | 'transaction' = 'transaction') =>
    startPgBouncer(cluster, { mode, settings: { default_pool_size: size } })

  /** One server connection, and another for a client that has waited this many seconds. */
  const bouncerWithReserve = (seconds: number) =>
    startPgBouncer(cluster, {
      mode: 'transaction',
      settings: { default_pool_size: 1, reserve_pool_size: 1, reserve_pool_timeout: seconds },
    })

  async function neighbourOf({ url }: Endpoint) {
    const neighbour = new pg.Client(url).on('error', () => {})
    onTestFinished(() => neighbour.end())
    await neighbour.connect()
    return neighbour
  }

  it('spares a server process that has gone on to serve another client', async () => {
    const { endpoint, proxy, client } = await through(bouncerWithReserve(2))
    const { rows: ours } = await client.query(PID)
    const holding = proxy.holdNextRequest('SELECT 42')
    const read = client.query('SELECT 42 AS n')
    const connection = await holding
    const neighbour = await neighbourOf(endpoint)
    await neighbour.query('BEGIN')
    expect((await neighbour.query(PID)).rows).toEqual(ours)
    connection.reset()
    expect((await read).rows).toEqual([{ n: 42 }])
    expect((await neighbour.query(PID)).rows).toEqual(ours)
  })

  it.each(['session', 'transaction'] as const)(
    'frees the locks of a transaction whose socket died unseen by the pooler, in %s mode',
    async (mode) => {
      const { proxy, client } = await through(bouncer(5, mode))
      await cluster.query('UPDATE stock SET n = 0')
      await client.query('BEGIN')
      await client.query('UPDATE stock SET n = n + 1')
      const holding = proxy.holdNextRequest('n + 10')
      const second = client.query('UPDATE stock SET n = n + 10')
      ;(await holding).resetClient()
      await second
      await client.query('COMMIT')
      expect(await cluster.query('SELECT n FROM stock')).toEqual([{ n: 11 }])
      expect((await client.query('SHOW application_name')).rows).toEqual([{ application_name: 'shop' }])
    },
  )

  /** Commits an order whose reply is lost, while a neighbour takes the only server connection. */
  async function loseReplyWithPoolFull(deadline: string) {
    const { endpoint, proxy, client } = await through(bouncer(1), { deadline })
    const [token, neighbour] = [randomUUID(), await neighbourOf(endpoint)]
    await client.query('BEGIN')
    await client.query(INSERT, [token])
    const taken = neighbour.query('BEGIN')
    const dropped = proxy.dropNextReply(driver.commitRequest)
    const outcome = client.query('COMMIT').catch((error) => error)
    await Promise.all([taken, dropped])
    return { token, neighbour, outcome }
  }

  it('waits for a full pool to let the fence through', async () => {
    const { token, neighbour, outcome } = await loseReplyWithPoolFull('45s')
    expect(await within(500, outcome)).toBeUndefined()
    await neighbour.query('ROLLBACK')
    expect([(await outcome).command, await copies(token)]).toEqual(['COMMIT', 1])
  })

  it('says at the deadline that the outcome is unknown, if the pool stays full', async () => {
    const { token, outcome } = await loseReplyWithPoolFull('2s')
    expect(await outcome).toBeInstanceOf(CommitUnknownError)
    expect(await copies(token)).toBe(1)
  })

  const QUICK = { heartbeat: { interval: 100 } }
  const SLOW = 'SELECT 1 AS n FROM pg_sleep(1.5)'

  it.each([
    ['beside the heartbeat', 5],
    ['that fills the pool and keeps the heartbeat out', 1],
  ])('lets a slow read finish %s', async (_, size) => {
    const { client } = await through(bouncer(size), QUICK)
    const { stream } = client.connection
    expect((await client.query(SLOW)).rows).toEqual([{ n: 1 }])
    expect(stream.destroyed).toBe(false)
  })

  it('takes a pool that stays full past the deadline for a dead server, unless it has a reserve', async () => {
    const endpoints = [bouncer(1), bouncerWithReserve(0.1)]
    const [full, reserved] = await Promise.all(endpoints.map((each) => through(each, { ...QUICK, deadline: '2s' })))
    const outcomes = [full, reserved].map(({ client }) => client.query('SELECT pg_sleep(4)').catch((error) => error))
    expect(await Promise.all(outcomes)).toMatchObject([expect.any(NoPrimaryError), { rowCount: 1 }])
  })

  it.each(['session', 'transaction'] as const)(
    'replaces a socket that dies silently under a read, in %s mode',
    async (mode) => {
      const { proxy, client } = await through(bouncer(5, mode), QUICK)
      void proxy.holdNextRequest('SELECT 42')
      expect(await within(20_000, client.query('SELECT 42 AS n'))).toMatchObject({ rows: [{ n: 42 }] })
    },
  )
})

describe('behind an endpoint that splits reads', () => {
  it('asks the primary what became of a commit, while the standby lags', async () => {
    const { endpoint, proxy, client } = await through(startSplittingEndpoint(cluster))
    await cluster.standby.query('SELECT pg_wal_replay_pause()')
    onTestFinished(async () => void (await cluster.standby.query('SELECT pg_wal_replay_resume()')))
    const token = randomUUID()
    const dropped = proxy.dropNextReply(token)
    await client.query(INSERT, [token])
    await dropped
    expect(await copies(token)).toBe(1)
    const read = `SELECT FROM orders WHERE token = '${token}'`
    expect((await client.query(read)).rowCount).toBe(0)
    expect(endpoint.sentToStandby.filter((sql) => !sql.includes('pg_stat_activity'))).toEqual([read])
  })

  it('lets a slow read on the standby finish, though the primary is doing nothing for it', async () => {
    const { client } = await through(startSplittingEndpoint(cluster), { heartbeat: { interval: 100 } })
    const { rows } = await client.query('SELECT pg_is_in_recovery() AS standby FROM pg_sleep(1)')
    expect(rows).toEqual([{ standby: true }])
  })

  it('sends a SELECT that writes to the primary, and the reads of `pool.replica` too', async () => {
    await cluster.query(`CREATE FUNCTION place(text) RETURNS void LANGUAGE sql AS '${INSERT}'`)
    const { endpoint } = await through(startSplittingEndpoint(cluster))
    const pool = new Pool({ connectionString: endpoint.url })
    onTestFinished(() => pool.end())
    const token = randomUUID()
    await pool.query('SELECT place($1)', [token])
    const read = 'SELECT pg_is_in_recovery() AS standby FROM orders WHERE token = $1'
    expect((await pool.replica.query(read, [token])).rows).toEqual([{ standby: false }])
  })
})
