import { type ChildProcess, execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, it, onTestFinished } from 'vitest'
import { nodeArguments } from '../../src/lab/node-script.js'
import { livingProcesses } from '../../src/lab/process-tree.js'
import { Sandbox } from '../../src/lab/sandbox.js'
import { waitUntil } from '../../src/lab/wait.js'

function newSandbox() {
  const sandbox = new Sandbox('test')
  onTestFinished(() => sandbox.stop())
  return sandbox
}

it.each<[string, (parent: ChildProcess) => unknown]>([
  ['Ctrl-C', (parent) => process.kill(-(parent.pid as number), 'SIGINT')],
  ['kill -9', (parent) => parent.kill('SIGKILL')],
  ['a crash', (parent) => parent.send('crash')],
])('leaves no process, folder or shared memory after %s, even of a frozen server', async (_, end) => {
  const args = nodeArguments('doomed-parent', import.meta.url)
  const parent = spawn(process.execPath, args, { detached: true, stdio: ['ignore', 'ignore', 'ignore', 'ipc'] })
  onTestFinished(() => void parent.kill('SIGKILL'))
  const [folder] = await once(parent, 'message')
  const locks = ['node1', 'node2'].map((node) => readFileSync(join(folder, node, 'postmaster.pid'), 'utf8').split('\n'))
  const servers = locks.map((lines) => Number(lines[0]))
  const family = [...livingProcesses()].filter(([, from]) => from === parent.pid || servers.includes(from))
  const segments = () => {
    const ids = execFileSync('ipcs', ['-m'], { encoding: 'utf8' })
      .split('\n')
      .map((row) => row.split(/\s+/)[1])
    return locks.filter((lines) => ids.includes(lines[6]?.trim().split(/\s+/)[1])).length
  }
  const left = () => {
    const living = livingProcesses()
    return {
      processes: family.filter(([pid]) => living.has(pid)).length,
      folder: existsSync(folder),
      segments: segments(),
    }
  }
  expect(family.length).toBeGreaterThan(6)
  expect(segments()).toBe(2)

  end(parent)
  await expect.poll(left, { timeout: 30_000 }).toEqual({ processes: 0, folder: false, segments: 0 })
})

it('kills a daemon that left its tree, by its pid file', async () => {
  const sandbox = newSandbox()
  const pidFile = sandbox.path('daemon.pid')
  await sandbox.run('sh', ['-c', 'sleep 60 & echo $! >daemon.pid'], { pidFiles: [pidFile] })
  const daemon = Number(readFileSync(pidFile, 'utf8'))
  expect(livingProcesses().has(daemon)).toBe(true)
  await sandbox.stop()
  expect(livingProcesses().has(daemon)).toBe(false)
})

it('never runs a server as root', async () => {
  expect(Number(await newSandbox().run('id', ['-u']))).toBeGreaterThan(0)
})

it('quotes a program that ends before it is ready', async () => {
  const server = newSandbox().spawn('sh', ['-c', 'echo bad config; exit 3'])
  await expect(server.waitUntil('it to listen', () => false)).rejects.toThrow(/exit code 3\nbad config/)
})

it('never hands out a port twice, though nothing listens on it', async () => {
  // Among 400 blind draws, some would all but certainly collide.
  const sandboxes = [newSandbox(), newSandbox()]
  const ports = await Promise.all(sandboxes.flatMap((sandbox) => Array.from({ length: 200 }, () => sandbox.port())))
  expect(new Set(ports).size).toBe(400)
})

it('gives up waiting on a check that hangs or keeps failing, and says why', async () => {
  await expect(waitUntil('Godot', () => new Promise(() => {}), { timeout: 20 })).rejects.toThrow('waiting for Godot')
  await expect(waitUntil('Godot', () => Promise.reject(new Error('not today')), { timeout: 20 })).rejects.toThrow(
    'not today',
  )
})
