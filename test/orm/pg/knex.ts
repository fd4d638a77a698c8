import knex from 'knex'
import { Pool } from 'ridethrough/pg'
import type { Orm } from '../harness.js'
import { bothTables, createTablesSql } from './tables.js'

const tablesOf = (db) =>
  bothTables((name) => {
    const table = `knex_${name}`
    return {
      create: async (order) => (await db(table).insert(order).returning('id'))[0].id,
      read: (id) => db(table).where({ id }).first(),
      update: (id, total) => db(table).where({ id }).update({ total }),
      delete: (id) => db(table).where({ id }).delete(),
    }
  })

const migrationSource = {
  getMigrations: async () => ['orders'],
  getMigrationName: (name) => name,
  getMigration: async () => ({
    async up(db) {
      for (const statement of createTablesSql('knex')) await db.raw(statement)
    },
    async down() {},
  }),
}

export const knexOrm: Orm = {
  name: 'knex',
  open(url) {
    const pool = new Pool({ connectionString: url })
    const db = knex({ client: 'pg', connectionPool: pool })
    return {
      migrate: () => db.migrate.latest({ migrationSource }),
      tables: tablesOf(db),
      transaction: (work) => db.transaction((tx) => work(tablesOf(tx))),
      retry: (work) => pool.retry(work),
      end: () => pool.end(),
    }
  },
}
