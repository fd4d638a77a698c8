// The ORMs that take a module. Neither reads several hosts from a URL, so it goes past them to the driver.
import driver, { retry } from 'ridethrough/mysql2'
import { DataTypes, Sequelize } from 'sequelize'
import { DataSource, EntitySchema } from 'typeorm'
import { IS_MARIADB } from '../../mysql/driver.js'
import type { Orm } from '../harness.js'
import { bothTables, tablesSql } from './tables.js'

const IDS = { keyed: { type: 'varchar', primary: true }, serial: { type: 'int', primary: true, generated: true } }
const entities = bothTables(
  (table) =>
    new EntitySchema({
      name: `typeorm_${table}`,
      columns: { id: IDS[table], token: { type: 'text' }, total: { type: 'int' } },
    }),
)

class First1700000000000 {
  up = (runner) => Promise.all(tablesSql('typeorm').map((sql) => runner.query(sql)))
  down = async () => {}
}

const typeormTables = (manager) =>
  bothTables((table) => ({
    create: (order) => manager.save(entities[table], { ...order }).then(({ id }) => id),
    read: (id) => manager.findOneBy(entities[table], { id }),
    update: (id, total) => manager.update(entities[table], { id }, { total }),
    delete: (id) => manager.delete(entities[table], { id }),
  }))

export const typeormOrm: Orm = {
  name: 'typeorm',
  async open(uri) {
    const schema = { entities: Object.values(entities), migrations: [First1700000000000] }
    const db = await new DataSource({
      type: IS_MARIADB ? 'mariadb' : 'mysql',
      driver,
      database: 'app',
      extra: { uri },
      ...schema,
    }).initialize()
    return {
      retry,
      migrate: () => db.runMigrations(),
      tables: typeormTables(db.manager),
      transaction: (work) => db.transaction((manager) => work(typeormTables(manager))),
      end: () => db.destroy(),
    }
  },
}

export const sequelizeOrm: Orm = {
  name: 'sequelize',
  open(url) {
    const [, username, password, host, database] = /\/\/(.*):(.*)@(.*)\/(\w*)/.exec(url)
    const db = new Sequelize({
      dialect: 'mysql',
      dialectModule: driver,
      username,
      password,
      host,
      database,
      dialectOptions: { allowPublicKeyRetrieval: true },
      logging: false,
    })
    const models = bothTables((table) => {
      const id = table === 'keyed' ? { type: DataTypes.STRING(40) } : { type: DataTypes.INTEGER, autoIncrement: true }
      const columns = { id: { ...id, primaryKey: true }, token: DataTypes.TEXT, total: DataTypes.INTEGER }
      return db.define(table, columns, { tableName: `sequelize_${table}`, timestamps: false })
    })
    const within = (transaction?) =>
      bothTables((table) => ({
        create: (order) => models[table].create(order, { transaction }).then(({ id }) => id),
        read: (id) => models[table].findOne({ transaction, where: { id }, raw: true }),
        update: (id, total) => models[table].update({ total }, { transaction, where: { id } }),
        delete: (id) => models[table].destroy({ transaction, where: { id } }),
      }))
    return {
      retry,
      migrate: () => db.sync(),
      tables: within(),
      transaction: (work) => db.transaction((transaction) => work(within(transaction))),
      end: () => db.close(),
    }
  },
}
