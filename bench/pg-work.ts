import { randomInt, randomUUID } from 'node:crypto'
import pg from 'pg'
import type { FailoverOptions, Pool } from 'ridethrough/pg'
import { serveRounds } from './duel.js'

export const ACCOUNTS = 100_000
export const SCHEMA = `
  CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL, note text NOT NULL) WITH (fillfactor = 80);
  INSERT INTO accounts SELECT id, 0, md5(id::text) FROM generate_series(1, ${ACCOUNTS}) id;
  CREATE TABLE history (id bigserial PRIMARY KEY, account int NOT NULL, note text NOT NULL);
  CREATE TABLE requests (key text PRIMARY KEY, result text);
  CREATE FUNCTION balance_of(int) RETURNS bigint LANGUAGE sql STABLE AS 'SELECT balance FROM accounts WHERE id = $1';
  ANALYZE`

type Queryable = Pick<pg.ClientBase, 'query'>
type Call = (pool: Pool) => Promise<unknown>

interface Work {
  readonly ours: Call
  /** Default: the same call. */
  readonly peer?: Call
  readonly failover?: FailoverOptions
}

const LARGE = randomUUID().repeat(2800)
const account = (): number => randomInt(1, ACCOUNTS - 1000)
const READ = 'SELECT * FROM accounts WHERE id = $1'
const INSERT = 'INSERT INTO history (account, note) VALUES ($1, $2)'
const HOT = 'UPDATE accounts SET balance = balance + 1 WHERE id = 1'

async function transfer(client: Queryable): Promise<number> {
  const id = account()
  await client.query(READ, [id])
  await client.query('UPDATE accounts SET balance = balance + $2 WHERE id = $1', [id, 5])
  await client.query(INSERT, [id, 'transfer'])
  return id
}

async function withClient(pool: pg.Pool, work: (client: Queryable) => Promise<unknown>): Promise<void> {
  const client = await pool.connect()
  await work(client)
  client.release()
}

function byHand(pool: pg.Pool, work: (client: Queryable) => Promise<unknown> = transfer): Promise<void> {
  return withClient(pool, async (client) => {
    await client.query('BEGIN')
    await work(client)
    await client.query('COMMIT')
  })
}

async function keyedByHand(client: Queryable): Promise<void> {
  const key = randomUUID()
  await client.query('INSERT INTO requests (key) VALUES ($1) ON CONFLICT (key) DO NOTHING', [key])
  await client.query('UPDATE requests SET result = $2 WHERE key = $1', [key, await transfer(client)])
}

const returning: Call = (pool) => pool.query(`${INSERT} RETURNING id`, [account(), 'order'])

export const WORK: Readonly<Record<string, Work>> = {
  'point read': { ours: (pool) => pool.query(READ, [account()]) },
  'point read, callback': {
    ours: (pool) => new Promise((done, fail) => pool.query(READ, [account()], (e, r) => (e ? fail(e) : done(r)))),
  },
  'point read, checked-out client': { ours: (pool) => withClient(pool, (client) => client.query(READ, [account()])) },
  'point read, replica': {
    ours: (pool) => pool.replica.query(READ, [account()]),
    peer: (pool) => pool.query(READ, [account()]),
  },
  '1,000-row read': {
    ours: (pool) => pool.query('SELECT * FROM accounts WHERE id >= $1 ORDER BY id LIMIT 1000', [account()]),
  },
  'own function': { ours: (pool) => pool.query('SELECT balance_of($1)', [account()]) },
  'own function, checked-out client': {
    ours: (pool) => withClient(pool, (client) => client.query('SELECT balance_of($1)', [account()])),
  },
  transaction: { ours: (pool) => pool.transaction(transfer), peer: byHand },
  'transaction by hand': { ours: byHand },
  'transaction, autoPrepare': {
    ours: (pool) => pool.transaction(transfer),
    peer: byHand,
    failover: { autoPrepare: true },
  },
  'transaction, idempotency key': {
    ours: (pool) => pool.transaction(transfer, { idempotencyKey: randomUUID() }),
    peer: (pool) => byHand(pool, keyedByHand),
  },
  'write, count only': { ours: (pool) => pool.query(INSERT, [account(), 'order']) },
  'write, 100 KB': { ours: (pool) => pool.query(INSERT, [account(), LARGE]) },
  'write, RETURNING': { ours: returning },
  'write, RETURNING, oneTrip': { ours: returning, failover: { oneTrip: true } },
  'write, hot row, count only': { ours: (pool) => pool.query(HOT) },
  'write, hot row, RETURNING': { ours: (pool) => pool.query(`${HOT} RETURNING balance`) },
}

if (process.send) {
  const ours = process.argv[2] === 'ours' ? await import('ridethrough/pg') : undefined
  serveRounds((side, { work, url, callers }) => {
    const { [side]: call = WORK[work]?.ours as Call, failover } = WORK[work] as Work
    const config = { connectionString: url, max: callers }
    // Plain pg takes one address: the primary's, or for replica reads the standby's.
    const host = work.includes('replica') ? /(?<=@)[^,/]*,/ : /,[^/]*/
    const plain = () => new pg.Pool({ ...config, connectionString: url.replace(host, '') }) as Pool
    const pool = ours ? new ours.Pool({ ...config, failover }) : plain()
    return { call: () => call(pool), end: () => pool.end() }
  })
}
