import { randomBytes } from 'node:crypto'
import type { PhaseName } from '../rto/model.js'
import type { Settings as Timings } from '../rto/profiles.js'
import { APP } from './cluster.js'
import { type FaultProxy, startFaultProxy } from './fault-proxy.js'
import { ensureInstalled } from './install.js'
import type { LabProcess } from './lab-process.js'
import { haproxyConfig, type Member, patroniConfig } from './patroni-config.js'
import { type Etcd, startEtcd } from './patroni-etcd.js'
import { LOOPBACK } from './ports.js'
import { SUPERUSER } from './postgres-node.js'
import { killTree } from './process-tree.js'
import { programPath } from './programs.js'
import { Sandbox } from './sandbox.js'
import { waitUntil } from './wait.js'

export const PATRONI_FAULTS = ['kill', 'freeze', 'crash', 'partition', 'switchover'] as const
export type PatroniFault = (typeof PATRONI_FAULTS)[number]

/** The end of a phase of recovery, on the clock of `Date.now()`. */
export interface Milestone {
  readonly name: PhaseName
  readonly at: number
}

interface Node extends Member {
  readonly patroni: LabProcess
  readonly pidFile: string
  /** Its only way to etcd. */
  readonly link: FaultProxy
}

const START_TIMEOUT = 120_000
const WRITABLE = /^(\d+\.\d+) LOG: {2}database system is ready to accept connections/gm
const CRASH_SEEN = /^(\d+\.\d+) \w+: (?:Postgresql is not running|doing crash recovery)/gm

function restUrl({ restPort }: Member, path: string): string {
  return `http://${LOOPBACK}:${restPort}${path}`
}

async function isAnswering200(member: Member, path: string): Promise<boolean> {
  return (await fetch(restUrl(member, path), { method: 'OPTIONS' })).ok
}

/** Times come from the servers' own logs, so they do not depend on when we look. */
function loggedTimes({ patroni }: Node, line: RegExp): number[] {
  return [...patroni.output().matchAll(line)].map(([, seconds]) => Math.round(Number(seconds) * 1000))
}

/** Patroni with a leader and a synchronous replica, one etcd, and HAProxy in front. It is good for one fault. */
export class PatroniCluster {
  readonly #password = randomBytes(12).toString('hex')
  readonly #sandbox: Sandbox
  readonly #timings: Timings
  readonly #etcd: Etcd
  readonly #haproxyPort: number
  readonly #links: FaultProxy[] = []
  #leader!: Node
  #replica!: Node
  #haproxy!: LabProcess

  private constructor(sandbox: Sandbox, timings: Timings, etcd: Etcd, haproxyPort: number) {
    this.#sandbox = sandbox
    this.#timings = timings
    this.#etcd = etcd
    this.#haproxyPort = haproxyPort
  }

  static async start(timings: Timings): Promise<PatroniCluster> {
    await ensureInstalled('postgres', 'etcd', 'haproxy', 'patroni')
    return Sandbox.build('patroni', async (sandbox) => {
      const cluster = new PatroniCluster(sandbox, timings, await startEtcd(sandbox), await sandbox.port())
      await cluster.#boot().catch(async (error) => {
        await cluster.stop()
        throw error
      })
      return cluster
    })
  }

  /** The application's URL with both nodes in it. */
  get directUrl(): string {
    return this.#url(this.#leader.port, this.#replica.port)
  }

  get haproxyUrl(): string {
    return this.#url(this.#haproxyPort)
  }

  /** Breaks the leader. Resolves once the fault is in force, or for a switchover once Patroni has done it. */
  async inject(fault: PatroniFault): Promise<void> {
    const leader = this.#leader
    if (fault === 'kill') await leader.patroni.kill()
    else if (fault === 'freeze') leader.patroni.freeze()
    else if (fault === 'crash') killTree({ pidFiles: [leader.pidFile] })
    else if (fault === 'partition') leader.link.silence()
    else {
      const body = JSON.stringify({ leader: leader.name, candidate: this.#replica.name })
      const response = await fetch(restUrl(leader, '/switchover'), { method: 'POST', body })
      if (!response.ok) throw new Error(`Patroni refused the switchover: ${await response.text()}`)
    }
  }

  /** The phases that have ended since a fault, in order. Recovery is complete once the last is `haproxy`. */
  milestones(fault: PatroniFault, since: number): Milestone[] {
    const after = (times: readonly number[]): number | undefined => times.find((time) => time >= since)
    const changedTo = (leader: string | undefined): number | undefined =>
      after(this.#etcd.leaderChanges.filter((change) => change.leader === leader).map(({ at }) => at))
    // After a crash either node may end up the leader.
    const lockWon = changedTo(this.#replica.name)
    const next = fault === 'crash' && lockWon === undefined ? this.#leader : this.#replica
    const writable = after(loggedTimes(next, WRITABLE))
    const ends: [PhaseName, number | undefined][] =
      fault === 'crash'
        ? [
            ['detect', after(loggedTimes(this.#leader, CRASH_SEEN))],
            ['restart', writable],
          ]
        : [
            [fault === 'switchover' ? 'handover' : 'expire', changedTo(undefined)],
            ['lock', lockWon],
            ['promote', writable],
          ]
    ends.push(['haproxy', this.#markedUpAt(next)])

    const reached: Milestone[] = []
    for (const [name, at] of ends) {
      if (at === undefined) break
      // Phases can overlap: HAProxy may pass a node that holds the lock but is not writable yet.
      reached.push({ name, at: Math.max(at, reached.at(-1)?.at ?? since) })
    }
    return reached
  }

  async stop(): Promise<void> {
    await this.#sandbox.stop()
    await Promise.all(this.#links.map((link) => link.stop()))
  }

  /** When HAProxy last marked the node up, 0 if it never marked it down, and undefined while it is down. */
  #markedUpAt({ name }: Node): number | undefined {
    const changes = this.#haproxy
      .output()
      .matchAll(new RegExp(`^(\\d{4}-\\S+) Server primary/${name} is (UP|DOWN)`, 'gm'))
    const [, time, state] = [...changes].at(-1) ?? []
    if (time === undefined) return 0
    return state === 'UP' ? Date.parse(time) : undefined
  }

  #url(...ports: number[]): string {
    return `postgres://${APP}:${this.#password}@${ports.map((port) => `${LOOPBACK}:${port}`).join(',')}/${APP}`
  }

  async #startNode(name: string, role: '/primary' | '/replica'): Promise<Node> {
    const sandbox = this.#sandbox
    const member = { name, port: await sandbox.port(), restPort: await sandbox.port() }
    const link = await startFaultProxy({ target: this.#etcd.port })
    this.#links.push(link)
    const place = {
      folder: sandbox.folder,
      dataFolder: sandbox.path(name),
      etcdPort: link.port,
      password: this.#password,
    }
    const config = sandbox.write(`${name}.yml`, patroniConfig(member, place, this.#timings))
    const pidFile = sandbox.path(name, 'postmaster.pid')
    const patroni = sandbox.spawn(programPath('patroni'), [config], { pidFiles: [pidFile] })
    await patroni.waitUntil(`${name} to start`, () => isAnswering200(member, role), {
      timeout: START_TIMEOUT,
      interval: 100,
    })
    return { ...member, patroni, pidFile, link }
  }

  async #boot(): Promise<void> {
    const sandbox = this.#sandbox
    const leader = await this.#startNode('node1', '/primary')
    this.#leader = leader
    const psql = (...statements: string[]): Promise<string> =>
      sandbox.run(programPath('postgres', 'psql'), [
        ...['-XAt', '-v', 'ON_ERROR_STOP=1', '-h', sandbox.folder, '-p', String(leader.port), '-U', SUPERUSER],
        ...['-f', sandbox.write('script.sql', statements.join(';\n'))],
      ])
    await psql(`CREATE ROLE ${APP} LOGIN PASSWORD '${this.#password}'`, `CREATE DATABASE ${APP} OWNER ${APP}`)
    this.#replica = await this.#startNode('node2', '/replica')

    const config = haproxyConfig(this.#haproxyPort, [leader, this.#replica], this.#timings)
    this.#haproxy = sandbox.spawn(programPath('haproxy'), ['-db', '-f', sandbox.write('haproxy.cfg', config)])
    // Both take the leader a loop or two. HAProxy starts with every server up.
    const options = {
      timeout: START_TIMEOUT + (3 * this.#timings.loop_wait + this.#timings.inter) * 1000,
      interval: 100,
    }
    await this.#haproxy.waitUntil(
      'HAProxy to drop the replica',
      () => this.#markedUpAt(this.#replica) === undefined,
      options,
    )
    await waitUntil('the replica to be synchronous', () => isAnswering200(this.#replica, '/sync'), options)
  }
}

export function startPatroni(timings: Timings): Promise<PatroniCluster> {
  return PatroniCluster.start(timings)
}
