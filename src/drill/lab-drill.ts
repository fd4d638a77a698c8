import { type Milestone, type PatroniCluster, type PatroniFault, startPatroni } from '../lab/patroni.js'
import { parseDuration } from '../policy/duration.js'
import type { PhaseName, Prediction, Range, Scenario } from '../rto/index.js'
import {
  type DrillEvent,
  type LoadOptions,
  type LoadResult,
  type OnProgress,
  ScratchLoad,
  watch,
} from './scratch-load.js'

export const FAULT_SCENARIOS: Readonly<Record<PatroniFault, { scenario: Scenario; event: string }>> = {
  kill: { scenario: 'passive', event: 'leader killed' },
  freeze: { scenario: 'partition', event: 'leader frozen' },
  crash: { scenario: 'crash', event: 'PostgreSQL killed' },
  partition: { scenario: 'partition', event: 'leader cut from etcd' },
  switchover: { scenario: 'switchover', event: 'switchover requested' },
}

const PHASE_ENDS: Partial<Record<PhaseName, string>> = {
  detect: 'Patroni saw the crash',
  restart: 'PostgreSQL takes writes again',
  handover: 'leader key given up',
  expire: 'leader key expired',
  lock: 'replica won the lock',
  promote: 'new primary takes writes',
  haproxy: 'HAProxy routes to it',
}

export interface RouteResult extends LoadResult {
  /** Seconds from the fault until every writer had written on the recovered cluster. Null if they never did. */
  readonly recovery: number | null
  readonly insideExpected: boolean
}

export interface LabRun {
  /** In seconds, by the servers' own logs. Those that never ended are missing. */
  readonly phases: readonly { readonly name: PhaseName; readonly seconds: number }[]
  readonly events: readonly DrillEvent[]
  readonly haproxy: RouteResult
  readonly direct: RouteResult
}

export interface LabDrillOptions extends LoadOptions {
  readonly fault: PatroniFault
  readonly prediction: Prediction
  readonly onProgress: OnProgress
}

/** Milliseconds of steady work before the fault and after the recovery. */
const STEADY = 2000
/** How long past the pool's deadline a call may take before it counts as hung. */
const GRACE = 10_000

function tookWritesAt(milestones: readonly Milestone[]): number | undefined {
  return milestones.find(({ name }) => name === 'promote' || name === 'restart')?.at
}

async function drill(
  cluster: PatroniCluster,
  loads: readonly [ScratchLoad, ScratchLoad],
  options: LabDrillOptions,
): Promise<LabRun> {
  const { fault, prediction, onProgress } = options
  const { scenario, event } = FAULT_SCENARIOS[fault]
  const keepWriting = (label: string, millis: number): Promise<void> => {
    const until = Date.now() + millis
    return watch(loads, onProgress, () => ({ event: label, isOver: Date.now() >= until }))
  }
  const startedAt = Date.now()
  await Promise.all(loads.map((load) => load.start()))
  // A real fault strikes anywhere in Patroni's loop, and that decides how old the leader key is.
  await keepWriting('healthy', STEADY + Math.random() * prediction.settings.loop_wait * 1000)

  const faultAt = Date.now()
  const giveUpAt = faultAt + parseDuration('deadline', prediction.deadline) + GRACE
  let milestones: Milestone[] = []
  let refused = false
  let recovered = false
  const injected = cluster.inject(fault)
  injected.catch(() => {
    refused = true
  })
  await watch(loads, onProgress, () => {
    milestones = cluster.milestones(fault, faultAt)
    const last = milestones.at(-1)
    recovered = last?.name === 'haproxy' && loads.every(({ workload }) => workload.allWroteSince(last.at))
    return { event: (last && PHASE_ENDS[last.name]) ?? event, isOver: recovered || refused || Date.now() > giveUpAt }
  })
  await injected
  if (recovered) await keepWriting('every writer works again', STEADY)

  const writableAt = tookWritesAt(milestones)
  const judge = async (load: ScratchLoad, { best, worst }: Range): Promise<RouteResult> => {
    const result = await load.finish(GRACE, writableAt)
    const recovery = writableAt && result.lag !== null ? Math.round(writableAt + result.lag - faultAt) / 1000 : null
    return { recovery, insideExpected: recovery !== null && recovery >= best && recovery <= worst, ...result }
  }
  const expected = prediction.expected[scenario]
  const [haproxy, direct] = await Promise.all([judge(loads[0], expected), judge(loads[1], expected.direct)])
  return {
    phases: milestones.map(({ name, at }, index) => ({
      name,
      seconds: (at - (milestones[index - 1]?.at ?? faultAt)) / 1000,
    })),
    events: [
      { at: faultAt - startedAt, event },
      ...(writableAt ? [{ at: writableAt - startedAt, event: 'writable again' }] : []),
    ],
    haproxy,
    direct,
  }
}

/** Starts a cluster with the prediction's settings, and breaks it while writers work through HAProxy and directly. */
export async function runLabDrill(options: LabDrillOptions): Promise<LabRun> {
  const { settings, deadline } = options.prediction
  const loadOptions = { ...options, deadline, maxDuration: Infinity }
  const loads = [new ScratchLoad('through HAProxy', loadOptions), new ScratchLoad('direct', loadOptions)] as const
  const cluster = await startPatroni(settings)
  try {
    await loads[0].open(cluster.haproxyUrl)
    await loads[1].open(cluster.directUrl)
    return await drill(cluster, loads, options)
  } finally {
    await Promise.allSettled(loads.map((load) => load.close({ drop: false })))
    await cluster.stop()
  }
}
