import { execFileSync } from 'node:child_process'
import { chownSync, mkdirSync, mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import { cleanUpAtDeath } from './clean-up.js'
import { LabProcess } from './lab-process.js'
import { removeFolder } from './leftovers.js'
import { type ReservedPort, reservePort } from './ports.js'

export interface ProcessOptions {
  /** Added to a bare environment. The caller's own is kept out, since `PGPORT` and its like would redirect a server. */
  readonly env?: Readonly<Record<string, string>>
  /** Stay root when we are root, as a script under a private home folder must. */
  readonly keepUser?: boolean
  /** Pid files of daemons that it starts, such as Patroni's `postmaster.pid`. They count as part of its tree. */
  readonly pidFiles?: readonly string[]
}

/** PostgreSQL refuses to run as root, and no server should. */
function serverUser(): { uid: number; gid: number } | undefined {
  if (process.getuid?.() !== 0) return undefined
  const id = (flag: string): number => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }))
  return { uid: id('-u'), gid: id('-g') }
}

/** A temporary folder with the ports and processes that belong to it. All go at `stop()`, or when this process dies. */
export class Sandbox {
  readonly folder: string
  readonly #user = serverUser()
  readonly #ports: ReservedPort[] = []
  readonly #processes: LabProcess[] = []
  readonly #forget: () => void
  #stopped: Promise<void> | undefined

  constructor(name: string) {
    this.folder = this.#own(mkdtempSync(join(tmpdir(), `ridethrough-${name}-`)))
    this.#forget = cleanUpAtDeath({ folder: this.folder })
  }

  /** Sets something up in a new sandbox, which is stopped if that fails. */
  static async build<T>(name: string, setUp: (sandbox: Sandbox) => Promise<T>): Promise<T> {
    const sandbox = new Sandbox(name)
    try {
      return await setUp(sandbox)
    } catch (error) {
      await sandbox.stop()
      throw error
    }
  }

  path(...parts: string[]): string {
    return join(this.folder, ...parts)
  }

  /** Makes a folder that servers can write to. Its parent must exist. Returns its path. */
  mkdir(name: string): string {
    mkdirSync(this.path(name), { mode: 0o700 })
    return this.#own(this.path(name))
  }

  /** Writes a file that servers can read and rewrite. Returns its path. */
  write(name: string, content: string): string {
    writeFileSync(this.path(name), content, { mode: 0o600 })
    return this.#own(this.path(name))
  }

  /** A loopback port that stays ours until `stop()`, even while nothing listens on it. */
  async port(): Promise<number> {
    const reserved = await reservePort()
    this.#ports.push(reserved)
    return reserved.port
  }

  /** Starts a program, which must stay in the foreground. As root, it runs as `nobody`. */
  spawn(command: string, args: readonly string[], { env, keepUser, pidFiles = [] }: ProcessOptions = {}): LabProcess {
    if (this.#stopped) throw new Error(`cannot start ${basename(command)}: its sandbox was stopped`)
    const options = {
      ...(keepUser ? {} : this.#user),
      cwd: this.folder,
      env: { PATH: process.env.PATH, HOME: this.folder, TMPDIR: this.folder, LC_ALL: 'C', ...env },
    }
    const log = this.path(`${basename(command)}-${this.#processes.length}.log`)
    const started = new LabProcess(command, args, options, log, pidFiles)
    this.#processes.push(started)
    return started
  }

  /** Runs a program to its end. Resolves with its output, and rejects unless it succeeds. */
  run(command: string, args: readonly string[], options?: ProcessOptions): Promise<string> {
    return this.spawn(command, args, options).succeeded()
  }

  stop(): Promise<void> {
    this.#stopped ??= this.#remove()
    return this.#stopped
  }

  async #remove(): Promise<void> {
    await Promise.all(this.#processes.map((started) => started.kill()))
    removeFolder(this.folder)
    this.#forget()
    for (const reserved of this.#ports) reserved.release()
  }

  #own(path: string): string {
    if (this.#user) chownSync(path, this.#user.uid, this.#user.gid)
    return path
  }
}
