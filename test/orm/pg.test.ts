import { afterAll, beforeAll, describe } from 'vitest'
import { type PostgresCluster, startPostgres } from '../../src/lab/postgres.js'
import { testOrms } from './harness.js'
import { drizzleOrm } from './pg/drizzle.js'
import { knexOrm } from './pg/knex.js'
import { kyselyOrm } from './pg/kysely.js'
import { prismaOrm } from './pg/prisma.js'
import { sequelizeOrm } from './pg/sequelize.js'
import { typeormOrm } from './pg/typeorm.js'

let cluster: PostgresCluster
beforeAll(async () => {
  cluster = await startPostgres()
})
afterAll(() => cluster?.stop())

describe('on PostgreSQL', () => {
  testOrms([drizzleOrm, kyselyOrm, knexOrm, typeormOrm, sequelizeOrm, prismaOrm], () => cluster)
})
