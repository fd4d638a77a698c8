import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process'
import { closeSync, existsSync, openSync, readFileSync } from 'node:fs'
import { basename } from 'node:path'
import { cleanUpAtDeath } from './clean-up.js'
import { killTree, livingProcesses, type ProcessTree, signalTree } from './process-tree.js'
import { type WaitOptions, waitUntil } from './wait.js'

const QUOTED_OUTPUT = 2000

/** A running program with all its descendants. Made by `Sandbox.spawn`. */
export class LabProcess {
  /** The exit code, or null after a signal or a failure to start. */
  readonly exited: Promise<number | null>
  readonly #child: ChildProcess
  readonly #name: string
  readonly #logFile: string
  readonly #pidFiles: readonly string[]
  readonly #gone = new AbortController()
  readonly #forgetDaemons: (() => void) | undefined

  constructor(
    command: string,
    args: readonly string[],
    options: SpawnOptions,
    log: string,
    pidFiles: readonly string[],
  ) {
    this.#name = basename(command)
    this.#logFile = log
    this.#pidFiles = pidFiles
    // A file, unlike a pipe, cannot stall the server while this process is busy.
    const output = openSync(log, 'a')
    this.#child = spawn(command, args, { ...options, detached: true, stdio: ['ignore', output, output] })
    closeSync(output)
    const forget = cleanUpAtDeath({ tree: { pid: this.#child.pid, pidFiles: [] } })
    this.#forgetDaemons = pidFiles.length > 0 ? cleanUpAtDeath({ tree: { pidFiles } }) : undefined
    this.exited = new Promise((resolve) => {
      const end = (code: number | null, reason: string): void => {
        forget()
        this.#gone.abort(new Error(`${this.#name} ${reason}\n${this.output().slice(-QUOTED_OUTPUT)}`))
        resolve(code)
      }
      this.#child.on('error', (error) => end(null, `could not start: ${error.message}`))
      this.#child.on('exit', (code, signal) => end(code, `ended with ${signal ?? `exit code ${code}`}`))
    })
  }

  get pid(): number | undefined {
    return this.#child.pid
  }

  get running(): boolean {
    return !this.#gone.signal.aborted
  }

  /** All that it wrote to stdout and stderr. */
  output(): string {
    return existsSync(this.#logFile) ? readFileSync(this.#logFile, 'utf8') : ''
  }

  /** Like `waitUntil`, but fails at once, quoting the program's output, if the program ends. */
  waitUntil<T>(what: string, check: () => T | Promise<T>, options?: WaitOptions): ReturnType<typeof waitUntil<T>> {
    return waitUntil(what, check, { ...options, signal: this.#gone.signal })
  }

  /** Resolves with the output after exit code 0; rejects quoting it otherwise. */
  async succeeded(): Promise<string> {
    if ((await this.exited) !== 0) throw this.#gone.signal.reason
    return this.output()
  }

  /** Signals the first process only. */
  signal(signal: NodeJS.Signals): void {
    this.#child.kill(signal)
  }

  /** Sockets stay open and the kernel still accepts connections, but nothing answers. */
  freeze(): void {
    signalTree(this.#tree(), 'SIGSTOP')
  }

  thaw(): void {
    signalTree(this.#tree(), 'SIGCONT')
  }

  /** kill -9 of the whole tree, frozen or not. The signals are sent before this returns; it resolves when all are dead. */
  async kill(): Promise<void> {
    const members = killTree(this.#tree())
    await this.exited
    const allDead = (): boolean => {
      const living = livingProcesses()
      return !members.some((pid) => living.has(pid))
    }
    if (members.length > 0) await waitUntil(`${this.#name} to die`, allDead, { interval: 5 })
    this.#forgetDaemons?.()
  }

  #tree(): ProcessTree {
    // Once it has ended, its id may be given to a stranger.
    return { pid: this.running ? this.pid : undefined, pidFiles: this.#pidFiles }
  }
}
