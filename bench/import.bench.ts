// What importing each built entry point adds to the start of a process, over importing its driver alone.

import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { median } from '../src/drill/series.js'

const ROUNDS = 21
const ROOT = fileURLToPath(new URL('..', import.meta.url))

/** Each entry point, with what an application would load in its place. */
const ENTRIES: Record<string, string | undefined> = {
  'ridethrough/pg': 'pg',
  'ridethrough/mysql2/promise': 'mysql2/promise',
  'ridethrough/cache': undefined,
  'ridethrough/socket': undefined,
  'ridethrough/metrics': undefined,
  ridethrough: undefined,
}

function millisToLoad(how: 'import' | 'require', name: string | undefined): number {
  if (!name) return 0
  const load = how === 'import' ? `await import('${name}')` : `require('${name}')`
  const script = `const start = performance.now(); ${load}; const end = performance.now(); console.log(String(end - start))`
  const type = `--input-type=${how === 'import' ? 'module' : 'commonjs'}`
  return Number(execFileSync(process.execPath, [type, '-e', script], { cwd: ROOT, encoding: 'utf8' }))
}

const millis = (values: number[]): number => Number(median(values)?.toFixed(1))

console.table(
  Object.entries(ENTRIES).flatMap(([entry, driver]) =>
    (driver ? (['import', 'require'] as const) : (['import'] as const)).map((how) => {
      const rounds = Array.from({ length: ROUNDS }, () => ({
        ours: millisToLoad(how, entry),
        theirs: millisToLoad(how, driver),
      }))
      return {
        entry,
        by: how,
        ms: millis(rounds.map(({ ours }) => ours)),
        'driver alone': millis(rounds.map(({ theirs }) => theirs)),
        added: millis(rounds.map(({ ours, theirs }) => ours - theirs)),
      }
    }),
  ),
)
