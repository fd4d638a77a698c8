// A process with one cache, driven by `workers.ts`.
import { type Cache, type CacheOptions, createCache, OverloadedError } from '../../src/cache/index.js'
import { callSteadily } from '../../src/cli/demos/cache-traffic.js'
import { waitUntil } from '../../src/lab/wait.js'
import { sleep } from '../../src/policy/sleep.js'

let cache: Cache
const held = new Map<string, { finish(value: string): void; call: Promise<unknown> }>()
let stopTraffic: () => Promise<TrafficReport>

export interface TrafficReport {
  calls: number
  refused: number
  otherErrors: string[]
  stale: number
  longestWait: number
  mostLoaders: number
  loadTimes: number[]
}

const actions = {
  async open(options: CacheOptions, fleetSize: number) {
    await cache?.close()
    cache = createCache(options)
    await waitUntil('the fleet', () => {
      const { redis, processes } = cache.stats()
      return processes >= fleetSize && redis.every(({ coherent }) => coherent)
    })
  },
  close: () => cache.close(),
  stats: async () => cache.stats(),
  get: (key: string) => cache.get(key),
  set: (key: string, value: string) => cache.set(key, value, { ttl: '1h' }),
  synced: () => cache.synced('30s'),
  delete: (key: string) => cache.delete(key),
  invalidateTag: (tag: string) => cache.invalidateTag(tag),

  async burst(key: string, calls: number) {
    let loads = 0
    const loader = () => {
      loads++
      return sleep(100).then(() => `from ${process.pid}`)
    }
    const values = await Promise.all(Array.from({ length: calls }, () => cache.getOrLoad(key, loader)))
    return { loads, values: [...new Set(values)] }
  },

  /** Resolves once the loader runs. The key is also the tag. */
  startLoad: (key: string) =>
    new Promise<void>((started) => {
      const loader = () =>
        new Promise<string>((finish) => {
          held.set(key, { finish, call })
          started()
        })
      const call = cache.getOrLoad(key, loader, { tags: [key] })
    }),
  async finishLoad(key: string, value: string) {
    held.get(key)?.finish(value)
    await held.get(key)?.call
  },

  /** Random keys at a steady rate, whether or not earlier calls have ended. */
  async startTraffic(perSecond: number, keyCount: number) {
    const report = {
      calls: 0,
      refused: 0,
      otherErrors: [],
      longestWait: 0,
      mostLoaders: 0,
      loadTimes: [],
      stale: 0,
    } as TrafficReport
    let loaders = 0
    let unsettled = 0
    const loader = async (key: string) => {
      report.loadTimes.push(Date.now())
      report.mostLoaders = Math.max(report.mostLoaders, ++loaders)
      await sleep(20)
      loaders--
      return key
    }
    const call = async () => {
      const key = `key${Math.floor(Math.random() * keyCount)}`
      const start = performance.now()
      report.calls++
      unsettled++
      try {
        if ((await cache.getOrLoad(key, loader)) !== key) report.otherErrors.push('wrong value')
      } catch (error) {
        if (error instanceof OverloadedError) report.refused++
        else report.otherErrors.push(String(error))
      }
      unsettled--
      report.longestWait = Math.max(report.longestWait, performance.now() - start)
    }
    const timer = callSteadily(perSecond, call)
    stopTraffic = async () => {
      clearInterval(timer)
      await waitUntil('every call to settle', () => unsettled === 0)
      return { ...report, stale: cache.stats().staleAnswers }
    }
  },
  stopTraffic: () => stopTraffic(),
}

export type Actions = typeof actions

process.on('disconnect', () => process.exit())
process.on('message', ({ id, name, args }: { id: number; name: keyof Actions; args: never[] }) => {
  ;(actions[name] as (...args: never[]) => Promise<unknown>)(...args).then(
    (value) => process.send?.({ id, value }),
    (error) => process.send?.({ id, error: String(error) }),
  )
})
process.send?.({ id: 0 })
