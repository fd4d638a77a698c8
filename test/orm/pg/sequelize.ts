import driver, { retry } from 'ridethrough/pg'
import { DataTypes, Sequelize } from 'sequelize'
import type { Orm } from '../harness.js'
import { bothTables } from './tables.js'

/** Sequelize reads one host before the path, but passes a `host` parameter on as it is. */
export function openSequelize(url: string, options = {}) {
  const withHostParameter = url.replace(/@([^/@]+)(\/[^?]*)\??/, '@$2?host=$1&')
  return new Sequelize(withHostParameter, { dialectModule: driver, logging: false, ...options })
}

export const sequelizeOrm: Orm = {
  name: 'sequelize',
  open(url) {
    const db = openSequelize(url, { define: { timestamps: false, freezeTableName: true } })
    const define = (name, id) => db.define(name, { id, token: DataTypes.TEXT, total: DataTypes.INTEGER })
    const models = {
      keyed: define('sequelize_keyed', { type: DataTypes.STRING(40), primaryKey: true }),
      serial: define('sequelize_serial', { type: DataTypes.INTEGER, primaryKey: true, autoIncrement: true }),
    }
    const tablesOf = (transaction?) =>
      bothTables((name) => ({
        create: async (order) => (await models[name].create(order, { transaction })).id,
        read: (id) => models[name].findByPk(id, { transaction, raw: true }),
        update: (id, total) => models[name].update({ total }, { where: { id }, transaction }),
        delete: (id) => models[name].destroy({ where: { id }, transaction }),
      }))
    return {
      migrate: () => db.sync(),
      tables: tablesOf(),
      transaction: (work) => db.transaction((transaction) => work(tablesOf(transaction))),
      retry,
      end: () => db.close(),
    }
  },
}
