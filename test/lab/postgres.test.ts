import pg from 'pg'
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest'
import { type PostgresCluster, startPostgres } from '../../src/lab/postgres.js'
import { waitUntil, within } from '../../src/lab/wait.js'

async function queryOnce(connectionString: string, sql: string) {
  const client = new pg.Client({ connectionString })
  await client.connect()
  return (await client.query(sql).finally(() => client.end())).rows
}

describe('a synchronous PostgreSQL pair', () => {
  let cluster: PostgresCluster
  beforeAll(async () => {
    cluster = await startPostgres()
    await cluster.query('CREATE TABLE notes (text text)')
  })
  afterAll(() => cluster?.stop())

  const write = (text: string) => cluster.query('INSERT INTO notes VALUES ($1)', [text])
  const has = async (text: string, node = cluster.primary) =>
    (await node.query('SELECT FROM notes WHERE text = $1', [text])).length === 1

  it('admits an ordinary role by its password only', async () => {
    const url = cluster.urlFor(cluster.primary.port)
    expect(await queryOnce(url, 'SHOW is_superuser')).toEqual([{ is_superuser: 'off' }])
    await expect(queryOnce(url.replace(cluster.password, 'wrong'), 'SELECT')).rejects.toMatchObject({ code: '28P01' })
  })

  it('keeps commits through a kill, a rejoin, a restart and a freeze', async () => {
    const first = cluster.primary
    await write('before')
    await first.kill()
    const asked = Date.now()
    expect(await cluster.standby.promote()).toBeGreaterThanOrEqual(asked - 1)
    await write('between')
    await first.restart({ asStandby: true })
    await expect(first.query("INSERT INTO notes VALUES ('no')")).rejects.toMatchObject({ code: '25006' })
    await cluster.heal()
    await cluster.primary.restart()
    await write('after')
    cluster.primary.freeze()
    await first.promote()
    expect([await has('before'), await has('between'), await has('after')]).toEqual([true, true, true])
    await cluster.heal()
  })

  it('makes a commit wait while replication is paused', async () => {
    await cluster.standby.pauseReplication()
    const commit = write('waiting')
    await waitUntil('the commit to wait', async () => {
      return (await cluster.primary.query("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).length
    })
    await cluster.standby.resumeReplication()
    await commit
    expect(await has('waiting')).toBe(true)
  })

  it('makes a standby lag without holding up the primary', async () => {
    await cluster.standby.delayApply(600_000)
    await write('late')
    expect(await has('late', cluster.standby)).toBe(false)
    await cluster.standby.delayApply(0)
    await cluster.standby.catchUp()
    expect(await has('late', cluster.standby)).toBe(true)
  })

  it('silences open connections while frozen', async () => {
    const client = new pg.Client({ connectionString: cluster.urlFor(cluster.primary.port) })
    await client.connect()
    cluster.primary.freeze()
    const answer = client.query('SELECT 1 AS one')
    expect(await within(100, answer)).toBeUndefined()
    cluster.primary.thaw()
    expect((await answer).rows).toEqual([{ one: 1 }])
    await client.end()
  })
})

it('loses asynchronous commits on demand, keeps other standbys following, and serves TLS', async () => {
  const cluster = await startPostgres({ standbys: 2, synchronous: false, tls: true, settings: { work_mem: '5MB' } })
  onTestFinished(() => cluster.stop())
  const { primary, standby } = cluster
  const sql = "SELECT ssl, current_setting('work_mem') AS memory FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
  expect(await queryOnce(cluster.urlFor(standby.port), sql)).toEqual([{ ssl: true, memory: '5MB' }])

  await standby.pauseReplication()
  await cluster.query('CREATE TABLE lost ()')
  await primary.kill()
  await standby.promote()
  await cluster.query('CREATE TABLE kept ()')
  await cluster.standby.catchUp()
  expect(await cluster.standby.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")).toEqual([
    { tablename: 'kept' },
  ])
})
