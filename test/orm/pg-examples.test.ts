import { spawnSync } from 'node:child_process'
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from 'vitest'
import { type PostgresCluster, startPostgres } from '../../src/lab/postgres.js'
import { generatePrisma } from './pg/prisma.js'

let cluster: PostgresCluster
beforeAll(async () => {
  await generatePrisma('examples/pg/prisma/schema.prisma')
  cluster = await startPostgres()
  // The standby comes first, so that an example which takes only the first host fails.
  vi.stubEnv('DATABASE_URL', cluster.urlFor(cluster.standby.port, cluster.primary.port))
})
afterAll(() => cluster?.stop())

it.each(['drizzle', 'kysely', 'knex', 'typeorm', 'sequelize', 'prisma'])('runs the %s example', async (name) => {
  const log = vi.spyOn(console, 'log').mockImplementation(() => {})
  onTestFinished(() => log.mockRestore())
  await import(`../../examples/pg/${name}.ts`)
  expect(log.mock.calls).toEqual([[{ id: 1, total: 42 }]])
  expect(await cluster.query(`SELECT id, total FROM ${name}_orders`)).toEqual([{ id: 1, total: 42 }])
})

it("satisfies each ORM's types with no cast", () => {
  const tsc = spawnSync('npx', ['--no', '--', 'tsc', '-p', 'test/orm/pg/examples.tsconfig.json'], { encoding: 'utf8' })
  expect({ status: tsc.status, output: tsc.stdout }).toEqual({ status: 0, output: '' })
})
