// Time and peak memory at the extremes of size, beside plain pg. Every run has a process of its own, the two sides take
// turns, and each figure is a median. Memory is the peak resident size of the whole process.
import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { median } from '../src/drill/series.js'
import { startPostgres } from '../src/lab/postgres.js'

interface Run {
  readonly millis: number
  readonly megabytes: number
}

const ROUNDS: Record<string, number> = {
  '100,000 statements in a transaction': 3,
  '50 MB text parameter': 5,
  '50 MB Buffer parameter in a transaction': 5,
  '1,000,000 rows': 5,
  '1,000,000 rows in a transaction': 5,
}

const cluster = await startPostgres({ standbys: 0 })
await cluster.query('CREATE TABLE items (id integer, note text)')

async function run(side: string, job: string): Promise<Run> {
  await cluster.query('TRUNCATE items')
  const script = fileURLToPath(new URL('limits-work.js', import.meta.url))
  return JSON.parse((await promisify(execFile)(process.execPath, [script, side, job, cluster.url])).stdout)
}

const table: Record<string, Record<string, number>> = {}
for (const [job, rounds] of Object.entries(ROUNDS).filter(([job]) => job.includes(process.argv[2] ?? ''))) {
  const runs: Record<string, Run[]> = { pg: [], ours: [] }
  for (let round = 0; round < rounds; round++) {
    for (const side of round % 2 === 0 ? ['pg', 'ours'] : ['ours', 'pg']) runs[side]?.push(await run(side, job))
  }
  const compare = (key: keyof Run, unit: string): Record<string, number> => {
    const [plain = 0, ours = 0] = Object.values(runs).map((each) => median(each.map((one) => one[key])) ?? 0)
    return {
      [`pg ${unit}`]: Math.round(plain),
      [`ours ${unit}`]: Math.round(ours),
      [`${unit} ratio`]: +(ours / plain).toFixed(2),
    }
  }
  table[job] = { ...compare('millis', 'ms'), ...compare('megabytes', 'MB') }
}
console.table(table)
await cluster.stop()
