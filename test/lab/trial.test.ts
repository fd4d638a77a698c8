// The faults must really hurt an ordinary client, or a clean audit under them would prove nothing.
import { afterAll, beforeAll, expect, it } from 'vitest'
import { FAULTS } from '../../src/drill/faults.js'
import { inOwnProcesses } from '../../src/drill/own-process.js'
import { type Contender, runFault, runTrial } from '../../src/drill/trial.js'
import { type PostgresCluster, startPostgres } from '../../src/lab/postgres.js'
import { CONTENDERS } from './contenders.js'

const [plain, deaf, retrying] = CONTENDERS as [Contender, Contender, Contender]
const QUICK = { writers: 5, outage: 100, steady: 20 }

let cluster: PostgresCluster
beforeAll(async () => {
  cluster = await startPostgres({ auth: 'trust' })
})
afterAll(() => cluster?.stop())

it('shows a crash as one, while the contender beside it carries on', async () => {
  const contenders = inOwnProcesses(new URL('contenders.ts', import.meta.url).href, [deaf, retrying])
  const trial = await runTrial(cluster, FAULTS.kill, contenders, QUICK)
  expect(trial.events.map(({ event }) => event)).toEqual(['primary killed', 'standby promoted'])
  expect(trial.contenders).toMatchObject([
    { crashed: expect.stringMatching(/terminated|ECONNRESET/), lag: null, hung: 0, lost: 0 },
    { crashed: null, lag: expect.any(Number), errors: 0, hung: 0, lost: 0 },
  ])
})

it.each(['silent', 'address-moves'] as const)('hangs every plain writer under %s', async (name) => {
  const result = await runFault(cluster, FAULTS[name], plain.open, { ...QUICK, patience: 200 })
  expect(result).toMatchObject({ hung: 5, errors: 0, lost: 0, lag: null })
})

it.each(['back-as-standby', 'restart-then-kill'] as const)('fails plain writes under %s', async (name) => {
  const result = await runFault(cluster, FAULTS[name], plain.open, QUICK)
  expect(result).toMatchObject({ hung: 0, lost: 0, duplicated: 0, lag: expect.any(Number) })
  expect(result.errors).toBeGreaterThan(0)
})

it('turns lost replies into false failures, or with retries into duplicates', async () => {
  const told = await runFault(cluster, FAULTS['lost-replies'], plain.open, QUICK)
  const retried = await runFault(cluster, FAULTS['lost-replies'], retrying.open, QUICK)
  expect(told.failedButCommitted).toBeGreaterThan(0)
  expect(told.duplicated).toBe(0)
  expect(retried.duplicated).toBeGreaterThan(0)
  expect(retried.errors).toBe(0)
})

it('refuses to judge a client that fails before the fault', async () => {
  const open = () => ({ write: () => Promise.reject(new Error('wrong password')), end() {} })
  await expect(runFault(cluster, FAULTS.kill, open)).rejects.toThrow(/before the fault: Error: wrong password/)
})
