import assert from 'node:assert/strict'
import type { Query, TestPool } from '../contract/driver.js'
import { byHand } from '../contract/stage.js'
import type { Database } from './databases.js'

/** Few, so that transfers wait for each other's locks. */
export const ACCOUNTS = 40
export const OPENING_BALANCE = 1_000_000

export interface Transfer {
  id: string
  payer: number
  payee: number
  amount: number
}

export const DECLINED = Object.assign(new Error('declined by the application'), { name: 'Declined' })

/** `transfers` has no unique key, so it cannot hide a duplicate. A trigger moves the money of an `instant` one. */
export async function openBank(cluster, { trigger }: Database) {
  const accounts = Array.from({ length: ACCOUNTS }, (_, id) => `(${id}, ${OPENING_BALANCE})`)
  await cluster.query(`CREATE TABLE accounts (id INT PRIMARY KEY, balance INT NOT NULL);
    INSERT INTO accounts VALUES ${accounts};
    CREATE TABLE transfers (id VARCHAR(32), payer INT, payee INT, amount INT, instant INT);
    CREATE INDEX transfers_id ON transfers (id)`)
  await cluster.query(trigger)
}

const INSERT = 'INSERT INTO transfers VALUES (?, ?, ?, ?, ?)'
const row = ({ id, payer, payee, amount }: Transfer, instant: number) => [id, payer, payee, amount, instant]
const legs = ({ payer, payee, amount }: Transfer) =>
  [
    [payer, -amount],
    [payee, amount],
  ].sort(([a], [b]) => a - b)

/** Sees only counts, so a replay always matches. */
const blind = (transfer: Transfer) => async (query: Query) => {
  for (const [id, change] of legs(transfer)) {
    assert.deepEqual(await query('UPDATE accounts SET balance = balance + ? WHERE id = ?', [change, id]), [
      { count: 1 },
    ])
  }
  await query(INSERT, row(transfer, 0))
}

/** Writes balances that it computed from what it read, so a replay that ignored a change would lose money. */
const reading = (transfer: Transfer) => async (query: Query) => {
  for (const [id, change] of legs(transfer)) {
    const [{ balance }] = await query('SELECT balance FROM accounts WHERE id = ? FOR UPDATE', [id])
    await query('UPDATE accounts SET balance = ? WHERE id = ?', [Number(balance) + change, id])
  }
  await query(INSERT, row(transfer, 0))
}

const declined = (transfer: Transfer) => (query: Query) => blind(transfer)(query).then(() => Promise.reject(DECLINED))

async function instant(pool: TestPool, transfer: Transfer) {
  assert.deepEqual(await pool.query(INSERT, row(transfer, 1)), [{ count: 1 }])
}

/** Every way of writing. Each resolves once the transfer is acknowledged. */
export const WAYS: Record<string, (pool: TestPool, transfer: Transfer) => Promise<unknown>> = {
  transaction: (pool, transfer) => pool.transaction(reading(transfer)),
  'transaction, declined': (pool, transfer) => pool.transaction(declined(transfer)),
  async 'idempotency key, twice at once'(pool, transfer) {
    const call = (name) =>
      pool.transaction((query) => reading(transfer)(query).then(() => name), { idempotencyKey: transfer.id })
    const calls = [call('first'), call('second')]
    await Promise.allSettled(calls)
    const [first, second] = await Promise.all(calls)
    assert.equal(first, second)
  },
  'by hand': (pool, transfer) => byHand(pool, blind(transfer)),
  'by hand, reading': (pool, transfer) => byHand(pool, reading(transfer)),
  'by hand, declined': (pool, transfer) => byHand(pool, declined(transfer)),
  'by hand, with a savepoint': (pool, transfer) =>
    byHand(pool, async (query) => {
      await blind(transfer)(query)
      await query('SAVEPOINT again')
      await blind(transfer)(query)
      await query('ROLLBACK TO SAVEPOINT again')
    }),
  retry: (pool, transfer) => pool.retry(() => byHand(pool, reading(transfer))),
  'autocommit with a count': instant,
  async 'autocommit with a result'(pool, transfer) {
    assert.deepEqual(await pool.query(`${INSERT} RETURNING id`, row(transfer, 1)), [{ id: transfer.id }])
  },
  async 'autocommit, then a replica read'(pool, transfer) {
    await instant(pool, transfer)
    const seen = await pool.read('SELECT id FROM transfers WHERE id = ?', [transfer.id], 'read-your-writes')
    assert.deepEqual(seen, [{ id: transfer.id }])
    const [{ total }] = await pool.read('SELECT sum(balance) AS total FROM accounts', [], 'eventual')
    assert.equal(Number(total), ACCOUNTS * OPENING_BALANCE)
  },
}

/** The one error that a way may end in. No fault outlasts the deadline, so any other breaks a promise. */
export const ALLOWED_ERROR: Record<string, string> = {
  'transaction, declined': DECLINED.name,
  'by hand, declined': DECLINED.name,
  'by hand, reading': 'ReplayMismatchError',
}
