import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync, readlinkSync, realpathSync } from 'node:fs'
import { dirname } from 'node:path'

/** A process with its descendants. Groups will not do: each PostgreSQL backend starts a session of its own. */
export interface ProcessTree {
  readonly pid?: number | undefined
  /** Files whose first line is the id of a daemon that left the tree, and that works in the file's folder. */
  readonly pidFiles: readonly string[]
}

const HAS_PROC = process.platform === 'linux'

/** For what can vanish while we look at it. */
function ifPresent<T>(read: () => T): T | undefined {
  try {
    return read()
  } catch {
    return undefined
  }
}

/** Maps each living process to its parent. Linux is read directly, since small images have no `ps`. */
export function livingProcesses(): Map<number, number> {
  const rows = HAS_PROC
    ? readdirSync('/proc')
        .filter((name) => /^\d+$/.test(name))
        .map((pid) => ifPresent(() => readFileSync(`/proc/${pid}/stat`, 'latin1').replace(/\(.*\)/s, '')) ?? '')
    : execFileSync('ps', ['-A', '-o', 'pid=,state=,ppid='], { encoding: 'latin1' }).split('\n')
  const parents = new Map<number, number>()
  for (const row of rows) {
    const [pid, state, parent] = row.trim().split(/\s+/, 3)
    if (state && !state.startsWith('Z')) parents.set(Number(pid), Number(parent))
  }
  return parents
}

function readDaemon(pidFile: string): number | undefined {
  return ifPresent(() => {
    const pid = Number.parseInt(readFileSync(pidFile, 'latin1'), 10)
    // A stale file may name a stranger by now.
    const isOurs = pid > 1 && (!HAS_PROC || readlinkSync(`/proc/${pid}/cwd`) === realpathSync(dirname(pidFile)))
    return isOurs ? pid : undefined
  })
}

/** Signals parents before children, and looks again until none is new. Returns the ids. */
export function signalTree({ pid, pidFiles }: ProcessTree, signal: 'SIGSTOP' | 'SIGCONT'): number[] {
  const members = new Set<number>()
  let found = [pid, ...pidFiles.map(readDaemon)].filter((root) => root !== undefined)
  while (found.length > 0) {
    for (const member of found) {
      members.add(member)
      ifPresent(() => process.kill(member, signal))
    }
    found = [...livingProcesses()].filter(([id, parent]) => members.has(parent) && !members.has(id)).map(([id]) => id)
  }
  return [...members]
}

/** Stops every member first, so that none sees another die and says goodbye to its clients. Returns the ids. */
export function killTree(tree: ProcessTree): number[] {
  const members = signalTree(tree, 'SIGSTOP')
  for (const member of members) ifPresent(() => process.kill(member, 'SIGKILL'))
  return members
}
