import { setTimeout as sleep } from 'node:timers/promises'
import type { LabCluster, LabNode } from '../lab/cluster.js'
import type { FaultProxy } from '../lab/fault-proxy.js'
import type { MariaDbCluster } from '../lab/mariadb.js'

/** What a fault can do to a trial. */
export interface Stage<Cluster extends LabCluster = LabCluster> {
  readonly cluster: Cluster
  /** Those that the fault's `route` asked for. */
  readonly proxies: readonly FaultProxy[]
  readonly seed: number
  /** The port through which a node is reached, behind those proxies. */
  portOf(node: LabNode): number
  /** Marks a moment in the results and in live progress. */
  note(event: string): void
  /** Waits as long as a cluster manager would take to notice. */
  outage(): Promise<void>
  /** Promotes the standby. Resolves with the time at which it took writes. */
  promote(): Promise<number>
  /** Resolves as soon as any writer has completed a write since `time`, or when the trial's patience ends. */
  firstWriteSince(time: number): Promise<void>
  /** Resolves when `condition` holds, or when the trial's patience ends. */
  until(condition: () => boolean): Promise<void>
}

export interface Fault<Cluster extends LabCluster = LabCluster> {
  /** Completes the sentence "What if ...". */
  readonly summary: string
  /** How clients reach the nodes: as they are, through a proxy each, or through one proxy to the primary. */
  readonly route: 'direct' | 'proxied' | 'single-address'
  /** Breaks things under load. Resolves with the time from which writes were possible again, if they ever were not. */
  strike(stage: Stage<Cluster>): Promise<number | undefined>
}

const LOST_SHARE = 0.03
const LOSSY_MILLIS = 1500
/** On a slow machine the loss goes on until this many replies have gone. */
const FEWEST_LOST = 20

async function killPrimary({ cluster, note }: Stage): Promise<void> {
  note('primary killed')
  await cluster.primary.kill()
}

/** The upshot of most faults. */
export async function failOver(stage: Stage): Promise<number> {
  await stage.outage()
  return stage.promote()
}

export const FAULTS = {
  kill: {
    summary: 'the primary gets kill -9',
    route: 'direct',
    async strike(stage) {
      await killPrimary(stage)
      return failOver(stage)
    },
  },

  silent: {
    summary: 'the primary goes silent, with its sockets open',
    route: 'direct',
    strike(stage) {
      stage.note('primary frozen')
      stage.cluster.primary.freeze()
      return failOver(stage)
    },
  },

  'back-as-standby': {
    summary: 'the old primary comes back as a read-only standby',
    route: 'direct',
    async strike(stage) {
      await killPrimary(stage)
      // It is back before the promotion, so that reconnecting clients find it first.
      await stage.cluster.primary.restart({ asStandby: true })
      stage.note('old primary back, read-only')
      return failOver(stage)
    },
  },

  'lost-replies': {
    summary: '3% of all replies are lost, each with a reset',
    route: 'proxied',
    async strike({ proxies, seed, note, until }) {
      const countLost = (): number => proxies.reduce((sum, proxy) => sum + proxy.stats().repliesLost, 0)
      note('losing replies')
      for (const proxy of proxies) proxy.loseReplies(LOST_SHARE, seed)
      await sleep(LOSSY_MILLIS)
      await until(() => countLost() >= FEWEST_LOST)
      for (const proxy of proxies) proxy.loseReplies(0)
      if (countLost() === 0) throw new Error('no reply was lost, so the trial shows nothing')
      note(`${countLost()} replies lost`)
      return undefined
    },
  },

  'address-moves': {
    summary: 'a single address moves to the new primary while old sockets stay silent',
    route: 'single-address',
    async strike(stage) {
      for (const proxy of stage.proxies) proxy.silence()
      await killPrimary(stage)
      await failOver(stage)
      for (const proxy of stage.proxies) proxy.retarget(stage.portOf(stage.cluster.primary))
      stage.note('address moved')
      // No client could reach the new primary before.
      return Date.now()
    },
  },

  'restart-then-kill': {
    summary: 'the primary restarts in place, and dies again while clients recover',
    route: 'direct',
    async strike(stage) {
      await killPrimary(stage)
      await stage.outage()
      const restartedAt = await stage.cluster.primary.restart()
      stage.note('primary restarted')
      await stage.firstWriteSince(restartedAt)
      await killPrimary(stage)
      return failOver(stage)
    },
  },
} as const satisfies Record<string, Fault>

export type FaultName = keyof typeof FAULTS

export const MARIADB_FAULTS = {
  ...FAULTS,
  'read-only': {
    summary: 'the primary turns read-only, with its connections open',
    route: 'direct',
    async strike(stage) {
      stage.note('primary read-only')
      await stage.cluster.primary.makeReadOnly()
      await stage.cluster.standby.catchUp()
      return failOver(stage)
    },
  },
} as const satisfies Record<string, Fault<MariaDbCluster>>
