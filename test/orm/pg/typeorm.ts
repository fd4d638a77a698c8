import driver, { retry } from 'ridethrough/pg'
import { DataSource, EntitySchema } from 'typeorm'
import type { Orm } from '../harness.js'
import { bothTables, createTablesSql } from './tables.js'

const entity = (name, id) =>
  new EntitySchema({ name, columns: { id, token: { type: 'text' }, total: { type: 'integer' } } })

const ENTITIES = {
  keyed: entity('typeorm_keyed', { type: 'varchar', primary: true }),
  serial: entity('typeorm_serial', { type: 'integer', primary: true, generated: true }),
}

class Orders1700000000000 {
  async up(runner) {
    for (const statement of createTablesSql('typeorm')) await runner.query(statement)
  }
  async down() {}
}

const tablesOf = (manager) =>
  bothTables((name) => {
    const orders = manager.getRepository(ENTITIES[name])
    return {
      create: async (order) => (await orders.save({ ...order })).id,
      read: (id) => orders.findOneBy({ id }),
      update: (id, total) => orders.update({ id }, { total }),
      delete: (id) => orders.delete({ id }),
    }
  })

export const typeormOrm: Orm = {
  name: 'typeorm',
  async open(url) {
    const entities = Object.values(ENTITIES)
    const db = new DataSource({ type: 'postgres', driver, url, entities, migrations: [Orders1700000000000] })
    await db.initialize()
    return {
      migrate: () => db.runMigrations(),
      tables: tablesOf(db.manager),
      transaction: (work) => db.transaction((manager) => work(tablesOf(manager))),
      retry,
      end: () => db.destroy(),
    }
  },
}
