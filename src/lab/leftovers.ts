import { spawnSync } from 'node:child_process'
import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { killTree, type ProcessTree } from './process-tree.js'

/** What must not outlive the process that made it. */
export type Leftover = { readonly tree: ProcessTree } | { readonly folder: string }

/** A killed PostgreSQL leaves a System V segment behind, whose id is on the seventh line of its lock file. */
function freeSharedMemory(folder: string, depth: number): void {
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    const path = join(folder, entry.name)
    if (entry.isDirectory() && depth > 0) freeSharedMemory(path, depth - 1)
    if (entry.name !== 'postmaster.pid') continue
    const id = readFileSync(path, 'latin1').split('\n')[6]?.trim().split(/\s+/)[1]
    if (id) spawnSync('ipcrm', ['-m', id])
  }
}

/** Removes a folder, and the shared memory of any PostgreSQL whose data lies up to two levels below it. */
export function removeFolder(folder: string): void {
  if (existsSync(folder)) freeSharedMemory(folder, 2)
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 })
}

export function sweep(leftovers: readonly Leftover[]): void {
  for (const leftover of leftovers) if ('tree' in leftover) killTree(leftover.tree)
  for (const leftover of leftovers) if ('folder' in leftover) removeFolder(leftover.folder)
}
