import { type Certificate, makeCertificate } from './certificate.js'
import type { LabProcess } from './lab-process.js'
import { nodeArguments } from './node-script.js'
import { LOOPBACK } from './ports.js'
import { Sandbox } from './sandbox.js'

export type SocketScheme = 'tcp' | 'tls' | 'unix' | 'ws' | 'wss'

/**
 * `lines` answers `PING` with `PONG`, `7 anything` with `ACK 7`, and any other line with itself.
 * `echo` sends every byte back. `hang-up` resets each TCP connection as soon as it is accepted.
 */
export type SocketService = 'lines' | 'echo' | 'hang-up'

export interface SocketServerPlan {
  readonly service: SocketService
  readonly endpoints: readonly { readonly scheme: SocketScheme; readonly port?: number; readonly path?: string }[]
  readonly certificate: Certificate | undefined
}

/** A server in a process of its own, which keeps its addresses across restarts. */
export class SocketServer {
  readonly #sandbox: Sandbox
  readonly #plan: SocketServerPlan
  #process: LabProcess | undefined

  constructor(sandbox: Sandbox, plan: SocketServerPlan) {
    this.#sandbox = sandbox
    this.#plan = plan
  }

  /** What a client must trust, with `tls` or `wss`. */
  get ca(): string | undefined {
    return this.#plan.certificate?.ca
  }

  address(scheme: SocketScheme = 'tcp'): string {
    const endpoint = this.#plan.endpoints.find((candidate) => candidate.scheme === scheme)
    if (!endpoint) throw new Error(`this server was not started with ${scheme}`)
    return `${scheme}://${endpoint.path ?? `${LOOPBACK}:${endpoint.port}`}`
  }

  /** Does nothing if it is running. */
  async start(): Promise<void> {
    if (this.#process?.running) return
    const args = [...nodeArguments('socket-main'), JSON.stringify(this.#plan)]
    const child = this.#sandbox.spawn(process.execPath, args, { keepUser: true })
    this.#process = child
    await child.waitUntil('the socket server to listen', () => child.output().includes('listening'))
  }

  freeze(): void {
    this.#process?.freeze()
  }

  thaw(): void {
    this.#process?.thaw()
  }

  async kill(): Promise<void> {
    await this.#process?.kill()
  }

  stop(): Promise<void> {
    return this.#sandbox.stop()
  }
}

export function startSocketServer(
  service: SocketService = 'lines',
  schemes: readonly SocketScheme[] = ['tcp'],
): Promise<SocketServer> {
  return Sandbox.build('socket', async (sandbox) => {
    const endpoints = await Promise.all(
      schemes.map(async (scheme) =>
        scheme === 'unix' ? { scheme, path: sandbox.path('socket') } : { scheme, port: await sandbox.port() },
      ),
    )
    const secure = schemes.includes('tls') || schemes.includes('wss')
    const certificate = secure ? await makeCertificate(sandbox) : undefined
    const server = new SocketServer(sandbox, { service, endpoints, certificate })
    await server.start()
    return server
  })
}
