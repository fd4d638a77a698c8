import { spawnSync } from 'node:child_process'
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest'
import { type MariaDbCluster, startMariaDb } from '../../src/lab/mariadb.js'
import { FLAVOUR } from '../../src/lab/mysql-flavours.js'
import { testOrms } from './harness.js'
import { sequelizeOrm, typeormOrm } from './mysql/modules.js'
import { drizzleOrm, knexOrm, kyselyOrm } from './mysql/pools.js'

const ORMS = [drizzleOrm, kyselyOrm, knexOrm, typeormOrm, sequelizeOrm]

let cluster: MariaDbCluster
beforeAll(async () => {
  cluster = await startMariaDb()
})
afterAll(() => cluster?.stop())

describe('the examples', () => {
  it.each(ORMS)('runs the one for $name, with the standby listed first', async ({ name }) => {
    vi.stubEnv('DATABASE_URL', cluster.urlFor(cluster.standby.port, cluster.primary.port))
    const log = vi.spyOn(console, 'log').mockImplementation(() => {})
    onTestFinished(() => log.mockRestore())
    await import(`../../examples/mysql/${name}.ts`)
    const stored = await cluster.query(`SELECT id, total FROM ${name}_orders`)
    expect([log.mock.calls.flat(), stored]).toEqual(Array(2).fill([{ id: 1, total: 42 }]))
  })

  it("satisfy each ORM's types with no cast", () => {
    const { status, stdout } = spawnSync('npx', ['--no', '--', 'tsc', '-p', 'test/orm/mysql/examples.tsconfig.json'])
    expect([stdout.toString(), status]).toEqual(['', 0])
  })
})

describe(`on ${FLAVOUR.name}`, () => {
  testOrms(ORMS, () => cluster)
})
