import { expect, it } from 'vitest'
import * as rto from '../../src/cli/commands/rto.js'
import { runCommand, scratchFile, scratchPath, startCli } from './support.js'

it('compares the four profiles when given nothing', async () => {
  const { code, stdout } = await runCommand(rto)
  expect(code).toBe(0)
  expect(stdout).toMatch(/Dead node +17 \/ 22 \/ 29 +28 \/ 33 \/ 41 +53 \/ 63 \/ 78 +97 \/ 128 \/ 168/)
  expect(stdout).toMatch(/failover.deadline +35s +45s +90s +185s/)
})

it('prints unrounded JSON, with settings in seconds', async () => {
  const { stdout } = await runCommand(rto, '--json', '--profile=fast', '--loop_wait=4s', '--inter=1500ms')
  const { settings, budget, expected } = JSON.parse(stdout)
  expect(settings).toMatchObject({ ttl: 20, loop_wait: 4, inter: 1.5, downinter: 1.5, fastinter: 0.5 })
  expect(budget.passive).toMatchObject({ best: 17.6, average: 22, worst: 28.5 })
  for (const model of [budget, expected])
    expect(Object.keys(model)).toEqual(['passive', 'crash', 'partition', 'switchover'])
})

it('fails a missed target with flags that then meet it, and says what they cost', async () => {
  const missed = await runCommand(rto, '--profile', 'norm', '--target', '30s')
  expect(missed.code).toBe(1)
  expect(missed.stdout).toMatch(/etcd out of reach: \d+ s instead of 10 s/)
  const flags = /^ +(--ttl .*)$/m.exec(missed.stdout)?.[1]?.split(' ') ?? []
  expect((await runCommand(rto, '--profile', 'norm', '--target', '30s', ...flags)).code).toBe(0)
})

it('says when no settings can meet a target', async () => {
  expect(await runCommand(rto, '--target', '15s')).toEqual({
    code: 1,
    stdout: expect.stringContaining('No valid settings can'),
  })
})

it.each([
  [['--inter', '2'], /--inter must be a number with a unit/],
  [['--ttl', '1.5'], /--ttl must be a whole number/],
  [['--profile', 'quick'], /--profile must be one of/],
  [['--patroni', scratchPath('absent.yml')], /cannot read .*absent.yml/],
  [['http://admin:secret@127.0.0.1'], /^give a file or URL after --patroni, --haproxy or --pigsty. See --help.$/],
  [['--patroni', 'postgres://admin:secret@127.0.0.1'], /^the URL of Patroni's REST API must look like \S+$/],
  [['--patroni', 'http://127.0.0.1:1/secret@127.0.0.1'], /^the URL is ambiguous/],
  [['--html', scratchPath('absent/page.html')], /--html cannot be written/],
])('refuses %j', async (args, message) => {
  await expect(runCommand(rto, ...args)).rejects.toThrow(message)
})

it('keeps control characters from the terminal', async () => {
  const { stdout } = await runCommand(rto, '--patroni', scratchFile('\u001b[2J.yml', 'ttl: 40'))
  expect(stdout).toContain('\uFFFD[2J.yml:1')
})

it('reads piped show-config output, and exits with 1 for a missed target', async () => {
  const { child, done } = startCli('rto', '--patroni', '-', '--target', '1m', '--json')
  child.stdin.end('ttl: 90\n')
  const { code, stdout } = await done
  expect(code).toBe(1)
  expect(JSON.parse(stdout).sources.ttl).toBe('stdin:1')
})
