// How long after the new primary takes writes all 20 writers work again, beside pg with timeouts and p-retry.
// FAULTS=kill,silent ROUNDS=3 SHAPES=transaction,autocommit choose what runs; the default is every fault, 5 rounds
// and transactions.
import { toText } from '../src/cli/report/text.js'
import { isClean } from '../src/drill/audit.js'
import { FAULTS, type FaultName } from '../src/drill/faults.js'
import { inOwnProcesses } from '../src/drill/own-process.js'
import { median } from '../src/drill/series.js'
import { type ContenderResult, runTrial } from '../src/drill/trial.js'
import { startPostgres } from '../src/lab/postgres.js'
import { checkChoice, checkCount } from '../src/policy/options.js'
import { CONTENDERS, SHAPES } from './recovery-contenders.js'

function choose<T extends string>(variable: string, known: readonly T[], fallback: readonly T[]): readonly T[] {
  return process.env[variable]?.split(',').map((name) => checkChoice(variable, name, known)) ?? fallback
}

const allFaults = Object.keys(FAULTS) as FaultName[]
const faults = choose('FAULTS', allFaults, allFaults)
const shapes = choose('SHAPES', SHAPES, ['transaction'])
const rounds = checkCount('ROUNDS', Number(process.env.ROUNDS ?? 5))
const contenders = inOwnProcesses(new URL('recovery-contenders.ts', import.meta.url).href, CONTENDERS)

/** Each client gets a failover of its own, so that neither competes with the other's reconnects. */
async function measure(fault: FaultName, shape: string): Promise<ContenderResult[]> {
  const cluster = await startPostgres({ settings: { fsync: true } })
  const results: ContenderResult[] = []
  try {
    for (let round = 0; round < rounds; round++) {
      // The peer's lag depends on where in its 1 s timeout the promotion falls, so the rounds cover that second evenly.
      const outage = 200 + (1000 * (round + 0.5)) / rounds
      for (const contender of contenders.filter(({ name }) => name.endsWith(shape))) {
        const trial = await runTrial(cluster, FAULTS[fault], [contender], { outage, seed: round, steady: 100 })
        results.push(...trial.contenders)
      }
    }
  } finally {
    await cluster.stop()
  }
  return results
}

function summarise(results: readonly ContenderResult[]): { lag: number; cells: string[] } {
  const lags = results.map(({ lag }) => lag ?? Infinity)
  const lag = median(lags) as number
  const total = (count: 'errors' | 'hung' | 'lost' | 'duplicated'): number =>
    results.reduce((sum, one) => sum + one[count], 0)
  const counts = (['errors', 'hung', 'lost', 'duplicated'] as const).map(total).join('/')
  const range = `${Math.min(...lags).toFixed(0)}-${Math.max(...lags).toFixed(0)}`
  return { lag, cells: [Number.isFinite(lag) ? `${lag.toFixed(0)} (${range})` : '-', counts] }
}

const table = [['fault', 'shape', 'ridethrough', 'audit', 'peer', 'audit', 'ratio']]
for (const fault of faults) {
  for (const shape of shapes) {
    const results = await measure(fault, shape)
    const ourResults = results.filter(({ name }) => name.startsWith('ridethrough'))
    const ours = summarise(ourResults)
    const peer = summarise(results.filter(({ name }) => name.startsWith('peer')))
    const ratio = ours.lag / peer.lag
    table.push([fault, shape, ...ours.cells, ...peer.cells, Number.isNaN(ratio) ? '-' : ratio.toFixed(2)])
    console.error(table.at(-1)?.join('  '))
    for (const result of ourResults.filter((one) => !isClean(one))) {
      console.error(`ridethrough's audit is not clean: ${JSON.stringify({ ...result, series: undefined })}`)
      process.exitCode = 1
    }
  }
}
const title = `Lag in ms: median (range) of ${rounds}. Audit: errors/hung/lost/duplicated over all rounds.`
console.log(toText({ title, sections: [{ table }] }))
