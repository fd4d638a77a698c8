import { spawn } from 'node:child_process'
import type { Socket } from 'node:net'
import { type Leftover, sweep } from './leftovers.js'
import { nodeArguments } from './node-script.js'

const leftovers = new Set<Leftover>()
let reaper: Socket | undefined

/** No handler runs after kill -9, so another process waits for this one to die. Detached, it is deaf to Ctrl-C. */
function startReaper(): Socket {
  const child = spawn(process.execPath, nodeArguments('reaper'), {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
    env: { ...process.env, NODE_OPTIONS: '' },
  })
  child.unref()
  // Where we can, finish before the shell's prompt returns.
  process.on('exit', () => {
    sweep([...leftovers])
    child.kill('SIGKILL')
  })
  // Without a reaper the exit handler still works.
  return (child.stdin as Socket).unref().on('error', () => {})
}

function tellReaper(): void {
  reaper ??= startReaper()
  reaper.write(`${JSON.stringify([...leftovers])} end\n`)
}

/** Has `leftover` removed when this process ends, in any way. The function returned calls that off. */
export function cleanUpAtDeath(leftover: Leftover): () => void {
  leftovers.add(leftover)
  tellReaper()
  return () => {
    if (leftovers.delete(leftover)) tellReaper()
  }
}
