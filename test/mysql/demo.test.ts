import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, it } from 'vitest'
import { CLEAN } from '../../src/drill/audit.js'
import { nodeArguments } from '../../src/lab/node-script.js'

it('shows ridethrough clean where a read-only primary fails plain mysql2', async () => {
  const args = [...nodeArguments('../cli/main'), 'demo', 'mysql', '--fault', 'read-only', '--json']
  const { trials } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout)
  const [plain, , ours] = trials[0].contenders
  expect(ours).toMatchObject({ name: 'ridethrough', ...CLEAN, crashed: null })
  expect(plain.errors).toBeGreaterThan(0)
})
