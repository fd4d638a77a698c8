// `npm run soak`. SEED, FAULTS (how many), DATABASE and ONLY (part of a fault's name) choose the run.
import { checkChoice, checkCount, refuse } from '../../src/policy/options.js'
import { DATABASES } from './databases.js'
import { FAULTS } from './faults.js'
import { drawSchedule, soak } from './soak.js'
import { trend, violations } from './verdict.js'

const COUNTERS = [
  'failovers',
  'retries',
  'replays',
  'replayMismatches',
  'commitsResolved',
  'replicaReads',
  'replicaFallbacks',
]
const MOST_SHOWN = 30

const { SEED = 1, FAULTS: COUNT = 210, DATABASE, ONLY = '' } = process.env
const seed = checkCount('SEED', Number(SEED), 0)
const kinds = Object.keys(FAULTS).filter((kind) => kind.includes(ONLY))
if (kinds.length === 0) refuse('ONLY', `part of one of: ${Object.keys(FAULTS).join('; ')}`, ONLY)
const schedule = drawSchedule(seed, checkCount('FAULTS', Number(COUNT)), kinds)
const names = Object.keys(DATABASES)

function summarise({ findings, stats }) {
  const { outcomes, samples, leftovers } = findings
  const endings = {}
  for (const { error } of outcomes) {
    const ending = error?.name ?? 'acknowledged'
    endings[ending] = (endings[ending] ?? 0) + 1
  }
  console.log('transfers', endings)
  console.log('pools', Object.fromEntries(COUNTERS.map((key) => [key, stats.reduce((sum, one) => sum + one[key], 0)])))
  console.log('ledger at the end', samples.at(-1)?.ledger)
  console.log(
    'most markers beyond one a socket',
    Math.max(...samples.map(({ ledger }) => ledger.markers - ledger.sockets)),
  )
  const change = (process, gauge, format = String) => trend(findings, process, gauge).map(format).join(' to ')
  console.table(
    leftovers.map(({ dialled }, process) => ({
      'heap, MiB': change(process, 'heap', (bytes) => (bytes / 2 ** 20).toFixed(1)),
      sockets: change(process, 'sockets'),
      timers: change(process, 'timers'),
      dialled,
    })),
  )
}

for (const database of DATABASE ? [checkChoice('DATABASE', DATABASE, names)] : names) {
  console.log(`${database}: ${schedule.length} faults, seed ${seed}`)
  const startedAt = performance.now()
  const run = await soak({ database, seed, schedule, log: console.log })
  summarise(run)
  const broken = violations(run.findings)
  for (const line of broken.slice(0, MOST_SHOWN)) console.log(line)
  const verdict = broken.length === 0 ? 'passed' : `FAILED with ${broken.length} violations`
  console.log(`${database}, seed ${seed}: ${verdict} after ${Math.round((performance.now() - startedAt) / 1000)} s\n`)
  if (broken.length > 0) process.exitCode = 1
}
