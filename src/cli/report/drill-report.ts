import { FAULT_SCENARIOS, type LabRun, type RouteResult } from '../../drill/lab-drill.js'
import type { LoadResult } from '../../drill/scratch-load.js'
import type { UrlRun } from '../../drill/url-drill.js'
import type { PatroniFault } from '../../lab/patroni.js'
import type { Prediction } from '../../rto/index.js'
import { type Bar, figure, type Report, type Section } from './report.js'
import { PHASE_LABELS, phaseBar, triple } from './rto-report.js'
import { timeline } from './timeline.js'

export interface Outcome {
  readonly passed: boolean
  /** Why it did not pass. */
  readonly failures: readonly string[]
}

export interface LabDrill extends Outcome {
  readonly fault: PatroniFault
  readonly writers: number
  readonly prediction: Prediction
  readonly runs: readonly LabRun[]
}

export interface UrlDrill extends Outcome, UrlRun {
  readonly writers: number
}

const seconds = (value: number | null | undefined): string => (typeof value === 'number' ? value.toFixed(2) : '-')

function auditSection(results: readonly (readonly [label: string, result: LoadResult])[]): Section {
  const rows = results.map(([label, { acknowledged, errors, hung, lost, duplicated, longestStall }]) => [
    label,
    ...[acknowledged, errors, hung, lost, duplicated].map(String),
    `${seconds(longestStall / 1000)} s`,
  ])
  return {
    heading: 'What the application felt',
    table: [['', 'writes', 'errors', 'hung', 'lost', 'duplicated', 'longest stall'], ...rows],
    lines: results.flatMap(([label, { errorKinds }]) =>
      Object.entries(errorKinds).map(([kind, count]) => `${label}: ${count} × ${kind}`),
    ),
  }
}

function verdict({ passed, failures }: Outcome): Section {
  return {
    lines: passed
      ? ['Passed: no errors, no hung calls, no lost or duplicated writes.']
      : failures.map((failure) => `FAILED: ${failure}`),
  }
}

function measuredBar(label: string, run: LabRun, route: 'haproxy' | 'direct'): Bar {
  const phases = run.phases.filter(({ name }) => route === 'haproxy' || name !== 'haproxy')
  const parts = phases.map(({ name, seconds }) => ({ label: PHASE_LABELS[name], seconds }))
  const rest = (run[route].recovery ?? 0) - phases.reduce((sum, phase) => sum + phase.seconds, 0)
  return { label, parts: [...parts, { label: 'Writers resume', seconds: Math.max(0, rest) }] }
}

function phasesSection({ fault, prediction, runs }: LabDrill): Section {
  const { scenario } = FAULT_SCENARIOS[fault]
  const [budget, expected] = [prediction.budget[scenario], prediction.expected[scenario]]
  const measured = (pick: (run: LabRun) => number | null | undefined): string[] => runs.map((run) => seconds(pick(run)))
  const routes: RouteResult[] = runs.flatMap((run) => [run.haproxy, run.direct])
  const outside = routes.filter(({ insideExpected }) => !insideExpected).length
  return {
    heading: 'Seconds from the fault, predicted (best / average / worst) and measured',
    bars: [
      phaseBar('Budget, average', budget),
      phaseBar('Expected, average', expected),
      ...runs.flatMap((run, index) => [
        measuredBar(`Run ${index + 1}, through HAProxy`, run, 'haproxy'),
        measuredBar(`Run ${index + 1}, direct`, run, 'direct'),
      ]),
    ],
    table: [
      ['', 'Expected', ...runs.map((_, index) => `Run ${index + 1}`)],
      ...expected.phases.map((phase) => [
        PHASE_LABELS[phase.name],
        triple(phase),
        ...measured((run) => run.phases.find(({ name }) => name === phase.name)?.seconds),
      ]),
      ['Writers resume, through HAProxy', triple(expected), ...measured((run) => run.haproxy.recovery)],
      ['Writers resume, direct', triple(expected.direct), ...measured((run) => run.direct.recovery)],
    ],
    lines: [
      `${outside === 0 ? 'Every total is inside' : `${outside} of ${routes.length} totals are outside`} the expected range. The budget is ${triple(budget)}.`,
    ],
  }
}

export function labDrillReport(drill: LabDrill): Report {
  const { fault, prediction, runs, writers } = drill
  const { ttl, loop_wait } = prediction.settings
  const audits = runs.flatMap((run, index) =>
    [run.haproxy, run.direct].map((route) => [`Run ${index + 1}, ${route.name}`, route] as const),
  )
  return {
    title: `Patroni drill: ${FAULT_SCENARIOS[fault].event} (ttl ${ttl}, loop_wait ${loop_wait}, ${writers} writers a route)`,
    sections: [
      phasesSection(drill),
      ...runs.map((run, index) => ({
        heading: `Run ${index + 1} over time`,
        timeline: timeline([run.haproxy, run.direct], run.events),
      })),
      auditSection(audits),
      verdict(drill),
    ],
  }
}

export function urlDrillReport(drill: UrlDrill): Report {
  const { result, events, failovers, leftBehind, writers } = drill
  const lines = [
    ...events.map(({ at, event }) => `At ${figure(at / 1000)} s: ${event}.`),
    ...(failovers === 0 ? ['No failover was seen, so this drill says nothing about one.'] : []),
    leftBehind
      ? `The scratch table could not be removed. Run: DROP TABLE ${leftBehind}`
      : 'The scratch table was removed.',
  ]
  return {
    title: `Drill of your database, with ${writers} writers`,
    sections: [
      { timeline: timeline([result], events) },
      auditSection([[result.name, result]]),
      { lines },
      verdict(drill),
    ],
  }
}
