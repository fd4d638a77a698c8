import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, it, onTestFinished, vi } from 'vitest'
import { runComparison } from '../../src/cli/demos/comparison.js'
import { CLEAN } from '../../src/drill/audit.js'
import { FAULTS } from '../../src/drill/faults.js'
import { nodeArguments } from '../../src/lab/node-script.js'
import { startPostgres } from '../../src/lab/postgres.js'
import { CONTENDERS } from './contenders.js'

const demo = (...args: string[]) =>
  promisify(execFile)(process.execPath, [...nodeArguments('../cli/main'), 'demo', ...args])

it('shows ridethrough clean where plain pg fails, with progress that suits a log', async () => {
  const { stdout, stderr } = await demo('--fault', 'kill', '--json')
  const { clean, trials } = JSON.parse(stdout)
  expect(clean).toBe(true)
  expect(trials[0].contenders).toMatchObject([
    { name: 'plain pg' },
    { name: 'pg with retries', errors: 0 },
    { name: 'ridethrough', ...CLEAN, crashed: null, lag: expect.any(Number) },
  ])
  expect(trials[0].contenders[0].errors).toBeGreaterThan(0)
  expect(stderr).toContain('  primary killed\n  standby promoted\n')
  expect(stderr).not.toContain('\u001b')
})

it("exits with 1 and says so when ridethrough's audit is not clean", async () => {
  const log = vi.spyOn(console, 'log').mockImplementation(() => {})
  onTestFinished(() => log.mockRestore())
  const comparison = {
    name: 'impostor',
    servers: 'a pair',
    start: () => startPostgres({ auth: 'trust' }),
    faults: FAULTS,
    defaultFaults: ['lost-replies'],
    module: new URL('contenders.ts', import.meta.url).href,
    contenders: CONTENDERS.slice(-1),
    notes: [],
  }
  expect(await runComparison(comparison, [])).toBe(1)
  expect(log.mock.lastCall?.[0]).toMatch(/errors +hung +lost +duplicated +lag[\s\S]*FAILED/)
})

it('explains itself, and refuses an unknown demo or fault before starting anything', async () => {
  expect((await demo('--help')).stdout).toMatch(/mysql[\s\S]*--fault/)
  await expect(demo('../main')).rejects.toMatchObject({ code: 2, stderr: expect.stringContaining('no demo') })
  await expect(demo('--fault', 'flood')).rejects.toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/^ridethrough demo: --fault must/),
  })
})
