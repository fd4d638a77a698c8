// DATABASE_URL=postgres://app:secret@db1:5432,db2:5432/shop npx tsx examples/pg/knex.ts
import knex from 'knex'
import { Pool } from 'ridethrough/pg'

const pool = new Pool({ connectionString: process.env.DATABASE_URL })
const db = knex({ client: 'pg', connectionPool: pool })

await db.raw('CREATE TABLE IF NOT EXISTS knex_orders (id serial PRIMARY KEY, total integer NOT NULL)')

// A serial id would differ on replay, so retry runs the function again instead.
const [placed] = await pool.retry(() =>
  db.transaction(async (tx) => {
    const [{ id }] = await tx('knex_orders').insert({ total: 0 }).returning('id')
    return tx('knex_orders').where({ id }).update({ total: 42 }).returning('*')
  }),
)
console.log(placed)

await pool.end()
