// What a call that succeeds costs, awaited one at a time and in batches, beside opossum and cockatiel.

import { createRequire } from 'node:module'
import * as cockatiel from 'cockatiel'
import { CircuitBreaker, Limiter, RetryPolicy, retry } from 'ridethrough'
import { median } from '../src/drill/series.js'

const Opossum = createRequire(import.meta.url)('opossum')
const ROUNDS = 11
const ROUND_MS = 60
const BATCH = 1000

const work = async (): Promise<number> => 1
const policy = new RetryPolicy()
const timed = new RetryPolicy({ deadline: '10s' })
const breaker = new CircuitBreaker()
const limiter = new Limiter({ concurrency: 100 })
const rated = new Limiter({ concurrency: 100, perSecond: 1e9 })
const opossum = new Opossum(work)
const theirs = cockatiel.wrap(
  cockatiel.retry(cockatiel.handleAll, { maxAttempts: 2 }),
  cockatiel.circuitBreaker(cockatiel.handleAll, {
    halfOpenAfter: 10_000,
    breaker: new cockatiel.ConsecutiveBreaker(5),
  }),
  cockatiel.bulkhead(100, 10_000),
)

const CASES: Record<string, () => Promise<unknown>> = {
  'no policy': work,
  'RetryPolicy.run': () => policy.run(work),
  'retry(fn, options)': () => retry(work, { attempts: 3 }),
  'CircuitBreaker.run': () => breaker.run(work),
  'Limiter.run': () => limiter.run(work),
  'all three': () => policy.run(() => breaker.run(() => limiter.run(work))),
  'all three, with deadline and rate': () => timed.run(() => breaker.run(() => rated.run(work))),
  'opossum (breaker and timeout)': () => opossum.fire(),
  'cockatiel (retry, breaker, bulkhead)': () => theirs.execute(work),
}

async function nanosPerCall(call: () => Promise<unknown>, together: boolean): Promise<number> {
  const start = performance.now()
  let calls = 0
  for (; performance.now() - start < ROUND_MS; calls += BATCH) {
    if (together) await Promise.all(Array.from({ length: BATCH }, call))
    else for (let index = 0; index < BATCH; index++) await call()
  }
  return ((performance.now() - start) * 1e6) / calls
}

const runs = Object.entries(CASES).map(([name, call]) => ({
  name,
  call,
  alone: [] as number[],
  together: [] as number[],
}))
for (let round = 0; round < ROUNDS; round++) {
  for (const { call, alone, together } of runs) {
    alone.push(await nanosPerCall(call, false))
    together.push(await nanosPerCall(call, true))
  }
}
opossum.shutdown()

const peer = median(runs.find(({ name }) => name.startsWith('opossum'))?.alone ?? []) as number
console.table(
  runs.map(({ name, alone, together }) => ({
    case: name,
    'ns a call': Math.round(median(alone) as number),
    '× opossum': Number(((median(alone) as number) / peer).toFixed(2)),
    'ns, 1,000 at once': Math.round(median(together) as number),
  })),
)
