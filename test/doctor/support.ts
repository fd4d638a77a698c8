import { expect } from 'vitest'
import * as command from '../../src/cli/commands/doctor.js'
import type { Diagnosis } from '../../src/doctor/finding.js'
import { runCommand } from '../rto/support.js'

/** Also holds every run to the promises that all share: no password, an action for each finding, the exit code. */
export async function doctor(url: string, ...flags: string[]) {
  const { code, stdout } = await runCommand(command, url, '--json', ...flags)
  const diagnosis: Diagnosis = JSON.parse(stdout)
  expect(stdout).not.toContain(/:([^:@]+)@/.exec(url)?.[1])
  for (const { level, action } of diagnosis.findings) expect(Boolean(action)).toBe(level !== 'ok')
  expect(code).toBe(Number(diagnosis.findings.some(({ level }) => level === 'problem')))
  const about = (check: string) =>
    diagnosis.findings
      .filter((finding) => finding.check === check)
      .map(({ level, message }) => `${level}: ${message}`)
      .join('\n')
  return { ...diagnosis, about, roles: diagnosis.nodes.map(({ role }) => role) }
}
