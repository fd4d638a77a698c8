import { ensureInstalled } from './install.js'
import type { LabProcess } from './lab-process.js'
import { LOOPBACK } from './ports.js'
import { programPath } from './programs.js'
import { Sandbox } from './sandbox.js'

export type RedisSettings = Readonly<Record<string, string | number>>

const DEFAULT_SETTINGS: RedisSettings = {
  save: '""',
  appendonly: 'no',
  'repl-diskless-sync-delay': 0,
  // A replica that has caught up reports so within a second; frequent cron runs keep failovers short.
  hz: 50,
}

/** One redis-server process, as a data node or a sentinel. The lab talks to it with redis-cli, and needs no driver. */
export class RedisNode {
  readonly host: string = LOOPBACK
  readonly port: number
  readonly #sandbox: Sandbox
  readonly #args: readonly string[]
  readonly #password: string | undefined
  #server: LabProcess | undefined
  #frozen = false

  private constructor(sandbox: Sandbox, port: number, args: readonly string[], password: string | undefined) {
    this.#sandbox = sandbox
    this.port = port
    this.#args = args
    this.#password = password
  }

  static async start(
    sandbox: Sandbox,
    settings: RedisSettings,
    role: 'data' | 'sentinel' = 'data',
  ): Promise<RedisNode> {
    const port = await sandbox.port()
    const all = {
      port,
      bind: LOOPBACK,
      dir: sandbox.mkdir(`${port}`),
      ...(role === 'data' && DEFAULT_SETTINGS),
      ...settings,
    }
    const lines = Object.entries(all).map(([name, value]) => `${name} ${value}\n`)
    const args = [sandbox.write(`${port}.conf`, lines.join('')), ...(role === 'sentinel' ? ['--sentinel'] : [])]
    const node = new RedisNode(sandbox, port, args, settings.requirepass?.toString())
    await node.restart()
    return node
  }

  get url(): string {
    return `redis://${this.#password ? `:${this.#password}@` : ''}${LOOPBACK}:${this.port}`
  }

  /** Running and not frozen. */
  get answers(): boolean {
    return this.#server?.running === true && !this.#frozen
  }

  /** Resolves with the reply as redis-cli prints it, one line for each element. Rejects on an error reply. */
  async command(...args: (string | number)[]): Promise<string> {
    const output = await this.#sandbox.run(
      programPath('redis', 'redis-cli'),
      ['-e', '-h', LOOPBACK, '-p', String(this.port), ...args.map(String)],
      { env: this.#password ? { REDISCLI_AUTH: this.#password } : {} },
    )
    return output.replaceAll('\r', '').trim()
  }

  /** One field of INFO. */
  async info(field: string): Promise<string | undefined> {
    return new RegExp(`^${field}:(.*)$`, 'm').exec(await this.command('INFO'))?.[1]
  }

  /** kill -9. */
  async kill(): Promise<void> {
    this.#frozen = false
    await this.#server?.kill()
  }

  /** Sockets stay open and nothing answers. */
  freeze(): void {
    this.#frozen = true
    this.#server?.freeze()
  }

  thaw(): void {
    this.#frozen = false
    this.#server?.thaw()
  }

  /** Kills it if it runs, and starts it on the same port: empty, or as of its last SAVE. */
  async restart(): Promise<void> {
    await this.kill()
    this.#server = this.#sandbox.spawn(programPath('redis'), this.#args)
    await this.#server.waitUntil(`Redis on port ${this.port}`, async () => (await this.command('PING')) === 'PONG')
  }

  /** Stops everything that was started with it. */
  stop(): Promise<void> {
    return this.#sandbox.stop()
  }
}

/** Starts a real single server with no persistence, installing Redis first if it is missing. */
export async function startRedis(settings: RedisSettings = {}): Promise<RedisNode> {
  await ensureInstalled('redis')
  return Sandbox.build('redis', (sandbox) => RedisNode.start(sandbox, settings))
}
