import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest'
import * as command from '../../src/cli/commands/doctor.js'
import { type RedisNode, startRedis } from '../../src/lab/redis.js'
import { waitUntil } from '../../src/lab/wait.js'
import { runCommand } from '../rto/support.js'
import { doctor } from './support.js'

const PASSWORD = 'open-sesame'
let master: RedisNode
beforeAll(async () => {
  master = await startRedis({ requirepass: PASSWORD, 'slowlog-log-slower-than': -1 })
})
afterAll(() => master?.stop())

it("warns of Redis's defaults, and says in plain text what to do", async () => {
  const { about } = await doctor(master.url)
  expect(about('replication')).toMatch(/^warning: It has no replica/)
  expect(about('memory')).toMatch(/^warning: .* no limit/)
  expect(about('eviction')).toMatch(/^warning: Under noeviction/)
  expect((await runCommand(command, master.url)).stdout).toMatch(/no limit.*\n +-> Set maxmemory /)
})

it('calls a full server that cannot evict a problem', async () => {
  await master.command('CONFIG', 'SET', 'maxmemory', '100kb')
  expect((await doctor(master.url)).about('memory')).toMatch(/^problem/)
})

it('finds nothing wrong with a sound pair, and objects to the URL of its replica', async () => {
  await master.command('CONFIG', 'SET', 'maxmemory', '64mb', 'maxmemory-policy', 'volatile-lru')
  const replica = await startRedis({
    requirepass: PASSWORD,
    masterauth: PASSWORD,
    replicaof: `${master.host} ${master.port}`,
  })
  onTestFinished(() => replica.stop())
  await waitUntil('the replica', async () => (await master.info('slave0'))?.includes('online'))
  const { findings, roles } = await doctor(master.url)
  expect(roles).toEqual(['master', 'replica'])
  expect(findings.map(({ level }) => level)).toEqual(['ok', 'ok', 'ok', 'ok'])
  expect((await doctor(replica.url)).about('replication')).toMatch(/^problem: This is a replica/)
})

it('names slow commands without their arguments', async () => {
  await master.command('CONFIG', 'SET', 'slowlog-log-slower-than', 0)
  await master.command('KEYS', PASSWORD)
  expect((await doctor(master.url)).about('slow log')).toMatch(/^warning: .*KEYS/)
})

it('reports a wrong password without repeating it', async () => {
  expect((await doctor(master.url.replace(PASSWORD, 'not-that'))).about('nodes')).toMatch(/^problem: .*WRONGPASS/)
})

it.each([
  [['redis://:1/secret@127.0.0.1'], /^the URL is ambiguous/],
  [['postgres://app:se#cret@127.0.0.1/shop'], /^the URL is ambiguous/],
  [['mysql://app:secret@127.0.0.1:port/shop'], /is not a valid URI/],
  [['mongodb://app:secret@127.0.0.1'], /^the URL must start with/],
  [[], /^give one URL/],
])('refuses %j before it connects', async (args, message) => {
  await expect(runCommand(command, ...args)).rejects.toThrow(message)
})
