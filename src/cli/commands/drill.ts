import { parseArgs } from 'node:util'
import { CLEAN } from '../../drill/audit.js'
import { type LabRun, runLabDrill } from '../../drill/lab-drill.js'
import type { LoadResult } from '../../drill/scratch-load.js'
import { runUrlDrill } from '../../drill/url-drill.js'
import { PATRONI_FAULTS } from '../../lab/patroni.js'
import { formatDuration, parseDuration } from '../../policy/duration.js'
import { checkChoice } from '../../policy/options.js'
import { predictRecovery } from '../../rto/index.js'
import { CLUSTER_FLAGS, CLUSTER_HELP, clusterOptions } from '../cluster-flags.js'
import { LiveProgress } from '../demos/live-progress.js'
import { countFlag, durationFlag, urlFlag } from '../flag-values.js'
import { labDrillReport, type Outcome, urlDrillReport } from '../report/drill-report.js'
import { checkHtmlPath, OUTPUT_FLAGS, output } from '../report/output.js'

const HELP = `Usage: ridethrough drill --lab patroni [--fault NAME] [--runs N] [options]
       ridethrough drill --url URL [--duration T] [options]

Runs audited writes through a failover, and reports what an application would have felt.

  --lab patroni    start Patroni, etcd and HAProxy on loopback (installing them if missing), and break them
  --fault NAME     ${PATRONI_FAULTS.join(', ')}. Default: kill
  --runs N         repeat it, each time on a new cluster
  --url URL        write to a scratch table in your own PostgreSQL or MySQL while you cause the failover
  --duration T     write for this long. Default: until 5s after the last failover, or Ctrl-C, or 10m

The cluster's timings, as for \`rto\`. The lab runs with them (default: fast); for --url they set the pool's deadline:
${CLUSTER_HELP}

  --writers N      default 10
  --pause T        each writer's rest between writes. Default 50ms
  --target T       fail if any writer stalls for longer
  --json           print the results as JSON; progress goes to stderr
  --html FILE      also write a page with charts

Exit code: 0 passed; 1 an error, a hung call, a lost or duplicated write, or a missed target; 2 could not run.`

const text = { type: 'string' } as const
const FLAGS = {
  ...CLUSTER_FLAGS,
  ...OUTPUT_FLAGS,
  ...{ lab: text, fault: text, runs: text, url: text, duration: text, writers: text, pause: text, target: text },
  help: { type: 'boolean', short: 'h' },
} as const

type Flags = ReturnType<typeof parseArgs<{ options: typeof FLAGS }>>['values']

interface Plan {
  readonly writers: number
  readonly pause: number
  readonly target: number | undefined
}

/** npx passes Ctrl-C on, so one key press can arrive twice. */
const SAME_KEY_PRESS = 1000

function judge(results: readonly LoadResult[], target: number | undefined): Outcome {
  const failures = (Object.keys(CLEAN) as (keyof typeof CLEAN)[]).flatMap((kind) => {
    const count = results.reduce((sum, result) => sum + result[kind], 0)
    return count > 0 ? [`${count} ${kind}`] : []
  })
  const stall = Math.max(...results.map(({ longestStall }) => longestStall))
  if (target !== undefined && stall > target) {
    failures.push(`a writer stalled for ${formatDuration(stall)}, past the target of ${formatDuration(target)}`)
  }
  return { passed: failures.length === 0, failures }
}

async function drillLab(flags: Flags, plan: Plan): Promise<Outcome> {
  checkChoice('--lab', flags.lab, ['patroni'])
  const fault = checkChoice('--fault', flags.fault ?? 'kill', PATRONI_FAULTS)
  const count = countFlag('--runs', flags.runs ?? '1', 1, 100)
  const prediction = await predictRecovery(clusterOptions(flags) ?? { profile: 'fast' })
  const runs: LabRun[] = []
  while (runs.length < count) {
    console.error(`[${runs.length + 1}/${count}] Starting Patroni, etcd and HAProxy...`)
    const progress = new LiveProgress()
    runs.push(await runLabDrill({ ...plan, fault, prediction, onProgress: progress.show.bind(progress) }))
    progress.clear()
  }
  const outcome = judge(
    runs.flatMap((run) => [run.haproxy, run.direct]),
    plan.target,
  )
  const drill = { ...outcome, fault, writers: plan.writers, prediction, runs }
  console.error('')
  await output(flags, drill, labDrillReport(drill))
  return outcome
}

async function drillUrl(url: string, flags: Flags, plan: Plan): Promise<Outcome> {
  const duration = flags.duration === undefined ? undefined : durationFlag('--duration', flags.duration)
  const { deadline } = await predictRecovery(clusterOptions(flags) ?? { profile: 'norm' })
  const progress = new LiveProgress()
  const stop = new AbortController()
  const onTable = (table: string): void => {
    console.error(`Writing to the scratch table ${table}.`)
    const onSignal = (): void => {
      if (!stop.signal.aborted) stop.abort(Date.now())
      else if (Date.now() - stop.signal.reason > SAME_KEY_PRESS) {
        console.error(`\nStopped before the audit. Remove the scratch table yourself: DROP TABLE ${table}`)
        process.exit(2)
      }
    }
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, onSignal)
  }
  console.error('Connecting...')
  const run = await runUrlDrill({
    ...plan,
    ...{ url, duration, onTable, signal: stop.signal, onProgress: progress.show.bind(progress) },
    deadline: parseDuration('deadline', deadline),
  })
  const drill = { ...judge([run.result], plan.target), writers: plan.writers, ...run }
  console.error('')
  await output(flags, drill, urlDrillReport(drill))
  return drill
}

export async function run(args: string[]): Promise<number> {
  // Positionals are refused here and not by the parser, whose message would repeat a URL with its password.
  const { values: flags, positionals } = parseArgs({ args, options: FLAGS, allowPositionals: true })
  if (flags.help) {
    console.log(HELP)
    return 0
  }
  if (positionals.length > 0 || (flags.lab === undefined) === (flags.url === undefined)) {
    throw new Error('give either --lab patroni or --url URL. See --help.')
  }
  if (flags.url !== undefined && (flags.fault ?? flags.runs) !== undefined) {
    throw new Error('--fault and --runs are for --lab: a drill never injects a fault into your own database')
  }
  if (flags.lab !== undefined && flags.duration !== undefined) throw new Error('--duration is for --url')
  checkHtmlPath(flags.html)
  const plan = {
    // The lab's servers take 200 connections, for two routes.
    writers: countFlag('--writers', flags.writers ?? '10', 1, flags.lab ? 80 : 1000),
    pause: durationFlag('--pause', flags.pause ?? '50ms', 0),
    target: flags.target === undefined ? undefined : durationFlag('--target', flags.target),
  }
  const { passed } = await (flags.url === undefined ? drillLab(flags, plan) : drillUrl(urlFlag(flags.url), flags, plan))
  return passed ? 0 : 1
}
