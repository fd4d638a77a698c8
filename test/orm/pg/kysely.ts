import { Kysely, Migrator, PostgresDialect, sql } from 'kysely'
import { Pool } from 'ridethrough/pg'
import type { Orm } from '../harness.js'
import { bothTables, createTablesSql } from './tables.js'

const tablesOf = (db) =>
  bothTables((name) => {
    const table = `kysely_${name}`
    return {
      create: async (order) => (await db.insertInto(table).values(order).returning('id').executeTakeFirst()).id,
      read: (id) => db.selectFrom(table).selectAll().where('id', '=', id).executeTakeFirst(),
      update: (id, total) => db.updateTable(table).set({ total }).where('id', '=', id).execute(),
      delete: (id) => db.deleteFrom(table).where('id', '=', id).execute(),
    }
  })

async function up(db) {
  for (const statement of createTablesSql('kysely')) await sql.raw(statement).execute(db)
}

export const kyselyOrm: Orm = {
  name: 'kysely',
  open(url) {
    const pool = new Pool({ connectionString: url })
    const db = new Kysely({ dialect: new PostgresDialect({ pool }) })
    const migrator = new Migrator({ db, provider: { getMigrations: async () => ({ orders: { up } }) } })
    return {
      async migrate() {
        const { error } = await migrator.migrateToLatest()
        if (error) throw error
      },
      tables: tablesOf(db),
      transaction: (work) => db.transaction().execute((tx) => work(tablesOf(tx))),
      retry: (work) => pool.retry(work),
      end: () => db.destroy(),
    }
  },
}
