// How long the built `ridethrough rto` takes from start to exit, beside a Node process that does nothing.
import { spawnSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { median } from '../src/drill/series.js'

const ROUNDS = 15
const path = (relative: string): string => fileURLToPath(new URL(`../${relative}`, import.meta.url))
const rto = [path('dist/cli/main.js'), 'rto']
const files = ['--patroni', path('test/rto/fixtures/patroni.yml'), '--haproxy', path('test/rto/fixtures/haproxy.cfg')]

const cases: Record<string, string[]> = {
  'node alone': ['--eval', '0'],
  'four profiles': rto,
  'two files and a target': [...rto, ...files, '--target', '10m'],
}

function millis(args: string[]): number {
  const start = performance.now()
  const { status, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' })
  if (status !== 0) throw new Error(stderr)
  return performance.now() - start
}

const rounds = Array.from({ length: ROUNDS }, () => Object.values(cases).map(millis))
const medians = Object.keys(cases).map((_, index) => median(rounds.map((round) => round[index] ?? 0)) ?? 0)
console.table(
  Object.keys(cases).map((name, index) => {
    const ms = medians[index] ?? 0
    return { name, ms: Math.round(ms), 'against node': Number((ms / (medians[0] ?? 1)).toFixed(1)) }
  }),
)
