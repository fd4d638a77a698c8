import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, it } from 'vitest'
import { cacheReport } from '../../src/cli/demos/cache-report.js'
import { toText } from '../../src/cli/report/text.js'
import { nodeArguments } from '../../src/lab/node-script.js'

const demo = (...args: string[]) =>
  promisify(execFile)(process.execPath, [...nodeArguments('../cli/main'), 'demo', 'cache', ...args])

it('shows an avalanche reaching PostgreSQL on the unprotected side only', async () => {
  const result = JSON.parse((await demo('--fault', 'kill', '--json')).stdout)
  const [{ unprotected, ridethrough }] = result.phases
  expect(unprotected.mostQueriesAtOnce).toBeGreaterThan(result.origin.concurrency)
  expect(ridethrough.mostQueriesAtOnce).toBeLessThanOrEqual(result.origin.concurrency)
  expect(ridethrough.queries).toBeGreaterThan(0)
  const charted = result.series.unprotected.slice(0, -1).reduce((sum, { perSecond }) => sum + perSecond / 2, 0)
  expect(charted).toBeGreaterThan(result.origin.concurrency)
  expect(charted).toBeLessThanOrEqual(unprotected.queries)
  expect(toText(cacheReport(result))).toMatch(/unprotected +\d+[\s\S]*ridethrough kept to 500/)
})

it('refuses an unknown fault before starting anything', async () => {
  await expect(demo('--fault', 'flood')).rejects.toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/^ridethrough demo: --fault must/),
  })
})
