// One run for limits.bench.ts. It prints its time and the peak memory of its process.
// It is JavaScript, and takes the built package, so that no compiler adds to the memory of either side.
const [side, job, connectionString] = process.argv.slice(2)
const { Pool } = side === 'pg' ? await import('pg') : await import('ridethrough/pg')

const STATEMENTS = 100_000
const ROWS = 1_000_000
const PARAMETER = 50e6
const MILLION_ROWS = `SELECT n AS id, 'order ' || n AS note, n % 2 = 0 AS paid FROM generate_series(1, ${ROWS}) n`

async function inTransaction(pool, work) {
  const client = await pool.connect()
  await client.query('BEGIN')
  const count = await work(client)
  await client.query('COMMIT')
  client.release()
  return count
}

/** Each gives what it counted, divided by what it should have. */
const JOBS = {
  '100,000 statements in a transaction': (pool) =>
    inTransaction(pool, async (client) => {
      let rows = 0
      for (let n = 0; n < STATEMENTS; n++) {
        rows += (await client.query('INSERT INTO items VALUES ($1, $2)', [n, `item ${n}`])).rowCount
      }
      return rows / STATEMENTS
    }),
  '50 MB text parameter': async (pool) =>
    (await pool.query('INSERT INTO items VALUES (1, $1)', ['lorem sit '.repeat(PARAMETER / 10)])).rowCount,
  '50 MB Buffer parameter in a transaction': (pool) =>
    inTransaction(pool, async (client) => {
      const { rows } = await client.query('SELECT length($1::bytea)', [Buffer.alloc(PARAMETER, 7)])
      return rows[0].length / PARAMETER
    }),
  '1,000,000 rows': async (pool) => (await pool.query(MILLION_ROWS)).rows.length / ROWS,
  '1,000,000 rows in a transaction': (pool) =>
    inTransaction(pool, async (client) => (await client.query(MILLION_ROWS)).rows.length / ROWS),
}

const pool = new Pool({ connectionString })
await pool.query("INSERT INTO items VALUES (0, 'connected')")
const start = performance.now()
if ((await JOBS[job](pool)) !== 1) throw new Error(`${side} gave a wrong count for ${job}`)
console.log(JSON.stringify({ millis: performance.now() - start, megabytes: process.resourceUsage().maxRSS / 1024 }))
await pool.end()
