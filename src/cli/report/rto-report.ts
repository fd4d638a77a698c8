import type {
  PhaseName,
  Prediction,
  ProfileName,
  Range,
  Recovery,
  Scenario,
  Tolerance,
  Verdict,
} from '../../rto/index.js'
import { SCENARIOS } from '../../rto/model.js'
import { PROFILES, SETTING_NAMES, type SettingName } from '../../rto/profiles.js'
import { flagFor, INTERVALS } from '../../rto/settings.js'
import { type Bar, figure, type Report, type Section } from './report.js'

export const SCENARIO_LABELS: Readonly<Record<Scenario, string>> = {
  passive: 'Dead node',
  crash: 'PostgreSQL crash',
  partition: 'Partition or silent node',
  switchover: 'Switchover',
}

export const PHASE_LABELS: Readonly<Record<PhaseName, string>> = {
  detect: 'Patroni sees the crash',
  restart: 'Restart',
  handover: 'Old leader steps down',
  expire: 'Leader key expires',
  notice: 'A replica notices',
  lock: 'Lock is won',
  promote: 'Promotion',
  haproxy: 'HAProxy marks it up',
}

const TOLERANCE_LABELS: Readonly<Record<keyof Tolerance, string>> = {
  dcsOutage: 'etcd out of reach',
  leaderStall: 'a stalled Patroni',
  failedChecks: 'failing health checks',
  crashRecovery: 'crash recovery',
}

const REMARKS: Partial<Record<Scenario, string>> = {
  passive:
    "This is a node whose ports refuse connections. One that stays silent, as after a power cut, is a partition's case.",
  crash: 'The expected average and percentiles are for a restart in place; the worst is a recovery that hangs.',
}

export function triple({ best, average, worst }: Range, format: (value: number) => string = figure): string {
  return [best, average, worst].map(format).join(' / ')
}

const whole = (value: number): string => String(Math.round(value))
/** Half up, as the budget is. `toFixed` alone would show a worst case of 22.45 as 22.4. */
const tenths = (value: number): string => (Math.round(value * 10) / 10).toFixed(1)
const percent = (share: number): string => `${Math.round(share * 100)}%`

function settingText(name: SettingName, value: number): string {
  if (!INTERVALS.includes(name)) return String(value)
  return Number.isInteger(value) ? `${value}s` : `${Math.round(value * 1000)}ms`
}

export function phaseBar(label: string, { phases }: Recovery, key: keyof Range = 'average'): Bar {
  return { label, parts: phases.map((phase) => ({ label: PHASE_LABELS[phase.name], seconds: phase[key] })) }
}

function scenarioSection(scenario: Scenario, prediction: Prediction): Section {
  const [budget, expected] = [prediction.budget[scenario], prediction.expected[scenario]]
  const cells = ({ phases }: Recovery, name: PhaseName): string[] => {
    const phase = phases.find((candidate) => candidate.name === name)
    return phase ? [triple(phase), percent(phase.share)] : ['-', '-']
  }
  const used = (Object.keys(PHASE_LABELS) as PhaseName[]).filter((name) =>
    [...budget.phases, ...expected.phases].some((phase) => phase.name === name),
  )
  return {
    heading: SCENARIO_LABELS[scenario],
    bars: [
      phaseBar('Budget, average', budget),
      phaseBar('Budget, worst', budget, 'worst'),
      phaseBar('Expected, average', expected),
      phaseBar('Expected, worst', expected, 'worst'),
    ],
    table: [
      ['Phase', 'Budget', 'Share', 'Expected', 'Share'],
      ...used.map((name) => [PHASE_LABELS[name], ...cells(budget, name), ...cells(expected, name)]),
      ['Total', triple(budget), '', triple(expected), ''],
      ['Connected directly', triple(budget.direct), '', triple(expected.direct), ''],
    ],
    lines: REMARKS[scenario] ? [REMARKS[scenario]] : [],
  }
}

function verdictLines({ seconds, met, floor, proposal }: Verdict, worst: number): string[] {
  const result = `Target ${figure(seconds)} s is ${met ? 'met' : 'missed'}: the worst case is ${figure(worst)} s.`
  if (met) return [result]
  if (!proposal)
    return [result, `No valid settings can meet it: Patroni's minimums leave a worst case of ${figure(floor)} s.`]
  const changes = Object.entries(proposal.changes) as [SettingName, number][]
  const { before, after } = proposal.tolerance
  const costs = (Object.keys(TOLERANCE_LABELS) as (keyof Tolerance)[])
    .filter((key) => after[key] < before[key])
    .map((key) => `  ${TOLERANCE_LABELS[key]}: ${figure(after[key])} s instead of ${figure(before[key])} s`)
  return [
    result,
    `These settings meet it, with a worst case of ${figure(proposal.worst)} s:`,
    changes.map(([name, value]) => `${flagFor(name)} ${settingText(name, value)}`).join(' '),
    costs.length > 0
      ? 'The cost is less tolerance, before a needless failover, of'
      : 'They cost no tolerance of jitter.',
    ...costs,
  ]
}

export function predictionReport(prediction: Prediction): Report {
  const { budget, expected, settings, sources, notes, target, worst, deadline } = prediction
  const summary = SCENARIOS.map((scenario) => {
    const { percentiles, average, direct } = expected[scenario]
    return [
      SCENARIO_LABELS[scenario],
      triple(budget[scenario], whole),
      triple(expected[scenario], tenths),
      ...[percentiles.p50, percentiles.p90, percentiles.p99, average - direct.average].map(tenths),
    ]
  })
  return {
    title: 'Recovery time, in seconds (best / average / worst)',
    sections: [
      { table: [['Fault', 'Budget', 'Expected', 'p50', 'p90', 'p99', 'Direct saves'], ...summary] },
      {
        lines: [
          "The budget is Pigsty's published model; the expected time follows measured behaviour.",
          '"Direct saves" is the average gain from listing the nodes in the connection string instead of HAProxy.',
          `Set failover.deadline to '${deadline}', which outlasts the worst case of ${figure(worst)} s.`,
        ],
      },
      ...SCENARIOS.map((scenario) => scenarioSection(scenario, prediction)),
      {
        heading: 'Settings',
        table: [
          ['Name', 'Value', 'From'],
          ...SETTING_NAMES.map((name) => [name, settingText(name, settings[name]), sources[name]]),
        ],
      },
      ...(notes.length > 0 ? [{ heading: 'Notes', lines: notes }] : []),
      ...(target ? [{ heading: 'Target', lines: verdictLines(target, worst) }] : []),
    ],
  }
}

export function comparisonReport(predictions: Readonly<Record<ProfileName, Prediction>>): Report {
  const profiles = Object.entries(predictions) as [ProfileName, Prediction][]
  const row = (label: string, cell: (prediction: Prediction, name: ProfileName) => string): string[] => [
    label,
    ...profiles.map(([name, prediction]) => cell(prediction, name)),
  ]
  const header = row('', (_, name) => name)
  const model = (key: 'budget' | 'expected', heading: string, format: (value: number) => string): Section => ({
    heading,
    bars: profiles.map(([name, prediction]) => phaseBar(`${name}: dead node, average`, prediction[key].passive)),
    table: [header, ...SCENARIOS.map((name) => row(SCENARIO_LABELS[name], (each) => triple(each[key][name], format)))],
  })
  const verdicts = profiles.flatMap(([name, { target, worst }]) =>
    target ? [`${name}: ${verdictLines(target, worst)[0]}`] : [],
  )
  const { target, worst } = predictions.fast
  const advice = target && !target.met ? ['Starting from fast:', ...verdictLines(target, worst).slice(1)] : []
  return {
    title: 'Recovery time of the four profiles, in seconds (best / average / worst)',
    sections: [
      model('budget', "Budget: Pigsty's published model", whole),
      model('expected', 'Expected: from measured behaviour', tenths),
      {
        heading: 'Settings',
        table: [
          header,
          row('Suits', (_, name) => PROFILES[name].suits),
          ...SETTING_NAMES.map((name) => row(name, ({ settings }) => settingText(name, settings[name]))),
          row('failover.deadline', ({ deadline }) => deadline),
        ],
      },
      ...(target ? [{ heading: 'Target', lines: [...verdicts, ...advice] }] : []),
      { lines: ['Give --profile NAME for the phases of one, or --patroni and --haproxy for your own files.'] },
    ],
  }
}
