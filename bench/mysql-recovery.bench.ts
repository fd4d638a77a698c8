// How long after the new primary takes writes all 20 writers work again, with the clients of `ridethrough demo mysql`.
// FAULTS is a pattern for the faults to run; ROUNDS defaults to 5.
import { CONTENDERS } from '../src/cli/demos/mysql.js'
import { toText } from '../src/cli/report/text.js'
import { isClean } from '../src/drill/audit.js'
import { MARIADB_FAULTS } from '../src/drill/faults.js'
import { inOwnProcesses } from '../src/drill/own-process.js'
import { median } from '../src/drill/series.js'
import { type ContenderResult, runTrial } from '../src/drill/trial.js'
import { startMariaDb } from '../src/lab/mariadb.js'

const rounds = Number(process.env.ROUNDS ?? 5)
const chosen = Object.entries(MARIADB_FAULTS).filter(([name]) => new RegExp(process.env.FAULTS ?? '').test(name))
const [, peer, ours] = inOwnProcesses(new URL('../src/cli/demos/mysql.ts', import.meta.url).href, CONTENDERS)

function describe(results: readonly ContenderResult[]): string[] {
  const lags = results.flatMap(({ lag }) => (lag === null ? [] : [Math.round(lag)]))
  const audit = (['errors', 'hung', 'lost', 'duplicated'] as const).map((count) =>
    results.reduce((sum, result) => sum + result[count], 0),
  )
  return [lags.length === rounds ? `${median(lags)} (${Math.min(...lags)}-${Math.max(...lags)})` : '-', audit.join('/')]
}

const table = [['fault', 'ridethrough', 'audit', 'mysql2 with retries', 'audit']]
const cluster = await startMariaDb({ settings: { innodb_flush_log_at_trx_commit: 1, sync_binlog: 1 } })
try {
  for (const [name, fault] of chosen) {
    const row = [name]
    for (const contender of [ours, peer]) {
      const results: ContenderResult[] = []
      for (let seed = 0; seed < rounds; seed++) {
        // Spread over the peer's 1 s timeout, on which its lag depends.
        const outage = 200 + (1000 * (seed + 0.5)) / rounds
        results.push(...(await runTrial(cluster, fault, [contender], { outage, seed, steady: 100 })).contenders)
      }
      if (contender === ours && !results.every(isClean)) process.exitCode = 1
      row.push(...describe(results))
    }
    table.push(row)
    console.error(row.join('  '))
  }
} finally {
  await cluster.stop()
}
const title = `Lag in ms: median (range) of ${rounds}. Audit: errors/hung/lost/duplicated over all rounds.`
console.log(toText({ title, sections: [{ table }] }))
