// The ORMs that take a pool.
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { eq } from 'drizzle-orm'
import { int, mysqlTable, text, varchar } from 'drizzle-orm/mysql-core'
import { drizzle } from 'drizzle-orm/mysql2'
import { migrate } from 'drizzle-orm/mysql2/migrator'
import knex from 'knex'
import { Kysely, Migrator, MysqlDialect, sql } from 'kysely'
import mysql from 'ridethrough/mysql2'
import type { Orm } from '../harness.js'
import { bothTables, tablesSql } from './tables.js'

/** `connect` gives the ORM's root object, its migration and its way to run a transaction. */
function onPool(name, connect, orders): Orm {
  const tablesOf = (db) => bothTables((table) => orders(db, `${name}_${table}`))
  return {
    name,
    open(url) {
      const pool = mysql.createPool(url)
      const { db, migrate, transaction = (work) => db.transaction(work) } = connect(pool)
      return {
        migrate,
        tables: tablesOf(db),
        transaction: (work) => transaction((tx) => work(tablesOf(tx))),
        retry: (work) => pool.retry(work),
        end: () => pool.promise().end(),
      }
    },
  }
}

async function migrateDrizzle(db) {
  const folder = await mkdtemp(`${tmpdir()}/drizzle-`)
  await mkdir(`${folder}/meta`)
  await writeFile(`${folder}/meta/_journal.json`, '{"entries":[{"when":1,"tag":"first","breakpoints":true}]}')
  await writeFile(`${folder}/first.sql`, tablesSql('drizzle').join('--> statement-breakpoint'))
  await migrate(db, { migrationsFolder: folder }).finally(() => rm(folder, { recursive: true }))
}

export const drizzleOrm = onPool(
  'drizzle',
  (pool) => {
    const db = drizzle({ client: pool })
    return { db, migrate: () => migrateDrizzle(db) }
  },
  (db, name) => {
    const id = name.endsWith('keyed') ? varchar({ length: 40 }) : int().autoincrement()
    const table = mysqlTable(name, { id: id.primaryKey(), token: text(), total: int() })
    const at = (key) => eq(table.id, key)
    return {
      create: (order) =>
        db
          .insert(table)
          .values(order)
          .then(([{ insertId }]) => order.id ?? insertId),
      read: (key) =>
        db
          .select()
          .from(table)
          .where(at(key))
          .then(([row]) => row),
      update: (key, total) => db.update(table).set({ total }).where(at(key)),
      delete: (key) => db.delete(table).where(at(key)),
    }
  },
)

export const kyselyOrm = onPool(
  'kysely',
  (pool) => {
    const db = new Kysely({ dialect: new MysqlDialect({ pool }) })
    const up = (within) => Promise.all(tablesSql('kysely').map((text) => sql.raw(text).execute(within)))
    const migrator = new Migrator({ db, provider: { getMigrations: async () => ({ first: { up } }) } })
    return {
      db,
      migrate: () => migrator.migrateToLatest().then(({ error }) => error && Promise.reject(error)),
      transaction: (work) => db.transaction().setIsolationLevel('read committed').execute(work),
    }
  },
  (db, table) => ({
    create: (order) =>
      db
        .insertInto(table)
        .values(order)
        .execute()
        .then(([made]) => order.id ?? Number(made.insertId)),
    read: (key) => db.selectFrom(table).where('id', '=', key).selectAll().executeTakeFirst(),
    update: (key, total) => db.updateTable(table).where('id', '=', key).set({ total }).execute(),
    delete: (key) => db.deleteFrom(table).where('id', '=', key).execute(),
  }),
)

export const knexOrm = onPool(
  'knex',
  (pool) => {
    const db = knex({ client: 'mysql2', connectionPool: pool })
    const up = (within) => Promise.all(tablesSql('knex').map((text) => within.raw(text)))
    const migrationSource = {
      getMigrations: async () => ['first'],
      getMigrationName: String,
      getMigration: async () => ({ up, down: async () => {} }),
    }
    return { db, migrate: () => db.migrate.latest({ migrationSource }) }
  },
  (db, table) => ({
    create: (order) =>
      db(table)
        .insert(order)
        .then(([id]) => order.id ?? id),
    read: (key) => db(table).where('id', key).first(),
    update: (key, total) => db(table).where('id', key).update({ total }),
    delete: (key) => db(table).where('id', key).delete(),
  }),
)
