import {
  type DrillEvent,
  type LoadOptions,
  type LoadResult,
  type OnProgress,
  ScratchLoad,
  watch,
} from './scratch-load.js'

export interface UrlDrillOptions extends LoadOptions {
  readonly url: string
  /** Milliseconds. */
  readonly deadline: number
  /** Milliseconds. Without it the drill ends soon after its first failover. */
  readonly duration?: number
  /** Ends the writing early; the audit and the clean-up still run. */
  readonly signal: AbortSignal
  readonly onTable: (table: string) => void
  readonly onProgress: OnProgress
}

export interface UrlRun {
  readonly failovers: number
  readonly events: readonly DrillEvent[]
  readonly result: LoadResult
  /** The scratch table, if it could not be dropped. */
  readonly leftBehind: string | null
}

const LONGEST_WAIT = 600_000
/** Milliseconds without news after a failover, in case another follows. */
const SETTLE = 5000
const GRACE = 10_000

const EVENT_TEXTS = { failover: 'failover', commitsLost: 'commits lost', splitBrain: 'two writable nodes' } as const

async function drill(
  load: ScratchLoad,
  { duration, deadline, signal, onProgress }: UrlDrillOptions,
): Promise<Omit<UrlRun, 'leftBehind'>> {
  const startedAt = Date.now()
  await load.start()
  const failovers = (): number[] => load.events.filter(({ event }) => event === 'failover').map(({ time }) => time)
  await watch([load], onProgress, () => {
    const settled = duration === undefined && load.workload.allWroteSince((failovers().at(-1) ?? Infinity) + SETTLE)
    const last = load.events.at(-1)
    const isLate = Date.now() - startedAt >= (duration ?? LONGEST_WAIT)
    return {
      event: last
        ? `${EVENT_TEXTS[last.event]} at ${((last.time - startedAt) / 1000).toFixed(1)} s`
        : 'writing: cause the failover now, or end with Ctrl-C',
      isOver: settled || isLate || signal.aborted || !load.workload.running,
    }
  })
  onProgress('auditing', [])
  const result = await load.finish(deadline + GRACE).catch((cause: Error) => {
    const { acknowledged, errors } = load.progress()
    throw new Error(`could not audit the table after ${acknowledged} writes and ${errors} errors: ${cause.message}`, {
      cause,
    })
  })
  const events = load.events.map(({ time, event }) => ({ at: time - startedAt, event: EVENT_TEXTS[event] }))
  return { failovers: failovers().length, events, result }
}

/** Writes to a scratch table of the user's own database while they cause a failover. It injects nothing. */
export async function runUrlDrill(options: UrlDrillOptions): Promise<UrlRun> {
  const load = new ScratchLoad('your database', { ...options, maxDuration: Infinity })
  const close = (): Promise<string | null> =>
    load.close({ drop: true }).then(
      () => null,
      () => load.table,
    )
  try {
    await load.open(options.url)
    options.onTable(load.table)
    return { ...(await drill(load, options)), leftBehind: await close() }
  } catch (cause) {
    if ((await close()) === null) throw cause
    throw new Error(`${(cause as Error).message}\nRemove the scratch table yourself: DROP TABLE ${load.table}`, {
      cause,
    })
  }
}
