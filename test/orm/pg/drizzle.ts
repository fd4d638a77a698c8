import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { eq } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import { migrate } from 'drizzle-orm/node-postgres/migrator'
import { integer, pgTable, serial, text, varchar } from 'drizzle-orm/pg-core'
import { Pool } from 'ridethrough/pg'
import type { Orm } from '../harness.js'
import { bothTables, createTablesSql } from './tables.js'

export const SCHEMA = {
  keyed: pgTable('drizzle_keyed', { id: varchar().primaryKey(), token: text(), total: integer() }),
  serial: pgTable('drizzle_serial', { id: serial().primaryKey(), token: text(), total: integer() }),
}

const tablesOf = (db) =>
  bothTables((name) => {
    const table = SCHEMA[name]
    return {
      create: async (order) => (await db.insert(table).values(order).returning())[0].id,
      read: async (id) => (await db.select().from(table).where(eq(table.id, id)))[0],
      update: (id, total) => db.update(table).set({ total }).where(eq(table.id, id)),
      delete: (id) => db.delete(table).where(eq(table.id, id)),
    }
  })

async function runMigrator(db) {
  const folder = await mkdtemp(join(tmpdir(), 'drizzle-'))
  const entries = [{ idx: 0, when: 1, tag: 'orders', breakpoints: true }]
  await mkdir(join(folder, 'meta'))
  await writeFile(join(folder, 'meta/_journal.json'), JSON.stringify({ entries }))
  await writeFile(join(folder, 'orders.sql'), createTablesSql('drizzle').join(';\n--> statement-breakpoint\n'))
  await migrate(db, { migrationsFolder: folder }).finally(() => rm(folder, { recursive: true }))
}

export const drizzleOrm: Orm = {
  name: 'drizzle',
  open(url) {
    const pool = new Pool({ connectionString: url })
    const db = drizzle({ client: pool })
    return {
      migrate: () => runMigrator(db),
      tables: tablesOf(db),
      transaction: (work) => db.transaction((tx) => work(tablesOf(tx))),
      retry: (work) => pool.retry(work),
      end: () => pool.end(),
    }
  },
}
