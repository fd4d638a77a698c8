import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { format } from 'node:util'
import { afterAll, vi } from 'vitest'
import type { Command } from '../../src/cli/command.js'
import { nodeArguments } from '../../src/lab/node-script.js'

const folder = mkdtempSync(join(tmpdir(), 'ridethrough-test-'))
afterAll(() => rmSync(folder, { recursive: true }))

export function scratchPath(name: string) {
  return join(folder, name)
}

export function scratchFile(name: string, content: string | Uint8Array) {
  writeFileSync(scratchPath(name), content)
  return scratchPath(name)
}

/** Runs a command in this process, which is much quicker than starting one. */
export async function runCommand(command: Command, ...args: string[]) {
  const lines: string[] = []
  const spies = [
    vi.spyOn(console, 'log').mockImplementation((...parts) => lines.push(format(...parts))),
    vi.spyOn(console, 'error').mockImplementation(() => {}),
  ]
  try {
    return { code: await command.run(args), stdout: lines.join('\n') }
  } finally {
    for (const spy of spies) spy.mockRestore()
  }
}

/** Starts `ridethrough` as a user would. */
export function startCli(...args: string[]) {
  const child = spawn(process.execPath, [...nodeArguments('../../src/cli/main', import.meta.url), ...args])
  let stderr = ''
  child.stderr.on('data', (chunk) => {
    stderr += chunk
  })
  const done = Promise.all([text(child.stdout), once(child, 'close')]).then(([stdout, [code]]) => ({
    stdout,
    stderr,
    code,
  }))
  return { child, done, stderr: () => stderr }
}
