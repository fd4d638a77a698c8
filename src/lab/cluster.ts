import { randomBytes } from 'node:crypto'
import type { Certificate } from './certificate.js'
import type { LabProcess } from './lab-process.js'
import { LOOPBACK } from './ports.js'
import type { Sandbox } from './sandbox.js'

export type Row = Record<string, unknown>
export type Settings = Readonly<Record<string, string | number | boolean>>

/** The name of the application's user, and of the one database that it has rights on. */
export const APP = 'app'

/** A proxy in front of a cluster. */
export interface Endpoint {
  readonly port: number
  /** The application's URL through it. */
  readonly url: string
  stop(): Promise<void>
}

export interface RestartOptions {
  /** Come back read-only and follow nobody, as a demoted primary does until it has rejoined. */
  readonly asStandby?: boolean
}

/** One database server. Times are on the clock of `Date.now()`. */
export abstract class LabNode {
  readonly name: string
  readonly port: number
  protected server: LabProcess | undefined
  #frozen = false

  constructor(name: string, port: number) {
    this.name = name
    this.port = port
  }

  /** Running and not frozen. */
  get answers(): boolean {
    return this.server?.running === true && !this.#frozen
  }

  protected get running(): LabProcess {
    if (!this.server) throw new Error(`${this.name} was never started`)
    return this.server
  }

  /** kill -9 of all its processes. */
  async kill(): Promise<void> {
    this.#frozen = false
    await this.server?.kill()
  }

  /** Sockets stay open and nothing answers. */
  freeze(): void {
    this.#frozen = true
    this.server?.freeze()
  }

  thaw(): void {
    this.#frozen = false
    this.server?.thaw()
  }

  /** Whether it answers, and is set to replicate from the cluster's primary. */
  abstract get follows(): boolean
  /** Runs SQL on a connection of its own, as the superuser unless another is named. Resolves with the last rows. */
  abstract query<R = Row>(sql: string, values?: unknown[], user?: string): Promise<R[]>
  /** Makes it the primary, leaving the old one as it is. Resolves with the time at which it took writes. */
  abstract promote(): Promise<number>
  /** Kills it if it runs, and starts it on the same data and port. Resolves with the time at which it served again. */
  abstract restart(options?: RestartOptions): Promise<number>
  /** Rebuilds it as a standby of the primary. Once this resolves, another failover is safe. */
  abstract rejoin(): Promise<void>
}

/** A primary and its standbys. */
export class LabCluster<Node extends LabNode = LabNode> {
  /** In the order of `url`. The first starts as the primary. */
  readonly nodes: Node[] = []
  readonly user: string = APP
  readonly database: string = APP
  readonly password: string = randomBytes(12).toString('hex')
  readonly sandbox: Sandbox
  /** Set if the cluster was started with `tls`. */
  readonly certificate: Certificate | undefined
  readonly #scheme: string
  readonly #parameters: string
  #promoted: Node | undefined

  constructor(sandbox: Sandbox, scheme: string, certificate?: Certificate, parameters: string = '') {
    this.sandbox = sandbox
    this.certificate = certificate
    this.#scheme = scheme
    this.#parameters = parameters
  }

  /** The node promoted last, dead or alive. */
  get primary(): Node {
    return this.#promoted ?? (this.nodes[0] as Node)
  }

  set primary(node: Node) {
    this.#promoted = node
  }

  /** Every other node, dead or alive. */
  get standbys(): Node[] {
    return this.nodes.filter((node) => node !== this.primary)
  }

  /** The first standby that answers, which is the one to promote. */
  get standby(): Node {
    const standby = this.standbys.find((node) => node.answers) ?? this.standbys[0]
    if (!standby) throw new Error('this cluster has no standby')
    return standby
  }

  /** The application's URL, with every node. */
  get url(): string {
    return this.urlFor(...this.nodes.map((node) => node.port))
  }

  /** The application's URL for one node, or for proxies. */
  urlFor(...ports: number[]): string {
    const hosts = ports.map((port) => `${LOOPBACK}:${port}`).join(',')
    return `${this.#scheme}://${this.user}:${this.password}@${hosts}/${this.database}${this.#parameters}`
  }

  /** Runs SQL on the primary as the application's user, who then owns what it creates. */
  query<R = Row>(sql: string, values?: unknown[]): Promise<R[]> {
    return this.primary.query<R>(sql, values, this.user)
  }

  /** Brings every node back after faults, so that tests can share a cluster. The primary stays the one promoted last. */
  async heal(): Promise<void> {
    this.primary.thaw()
    if (!this.primary.answers) await this.primary.restart()
    for (const node of this.standbys) if (!node.follows) await node.rejoin()
  }

  stop(): Promise<void> {
    return this.sandbox.stop()
  }
}
