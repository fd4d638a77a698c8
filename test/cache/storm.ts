import calculateSlot from 'cluster-key-slot'
import { RATE_ANCHOR } from '../../src/cache/redis/keys.js'
import { busiestSecond } from '../../src/cli/demos/cache-busiest-second.js'
import type { RedisNode } from '../../src/lab/redis.js'
import { waitUntil } from '../../src/lab/wait.js'
import { sleep } from '../../src/policy/sleep.js'
import type { Deployment, Worker } from './workers.js'

export const ORIGIN = { concurrency: 5, perSecond: 500, maxWait: 1000 }
const CALLS_PER_SECOND = 2000
const KEYS = 5000
/** Enough to land on every shard. */
const PROBES = Array.from({ length: 30 }, (_, index) => `probe${index}`)

/**
 * Flushes, freezes and kills Redis under steady traffic from every worker, each time until all use Redis again. The kill
 * loses deletes that Redis had confirmed.
 */
export async function storm(deployment: Deployment, workers: readonly Worker[], options: object = {}) {
  const prefix = `storm${Date.now()}`
  const everyWorker = <T>(act: (worker: Worker) => Promise<T>) => Promise.all(workers.map(act))
  const breakers = async () =>
    (await everyWorker((worker) => worker.call('stats'))).map(({ redis }) =>
      redis.every((node) => node.breaker === 'closed'),
    )
  // A short life keeps the origin's limit under pressure throughout.
  const all = { redis: deployment.redis, prefix, origin: ORIGIN, ttl: '3s', ...options }
  await everyWorker((worker) => worker.call('open', all, workers.length))
  await everyWorker((worker) => worker.call('startTraffic', CALLS_PER_SECOND / workers.length, KEYS))
  const trafficBegan = performance.now()

  // The node that holds the fleet's rate is the worst one to lose.
  const victim = () => deployment.primaryOf(calculateSlot(RATE_ANCHOR))
  await sleep(500)
  await (await victim()).command('FLUSHALL')
  await sleep(500)
  const outages: Record<string, number> = {}
  const [writer] = workers as [Worker]
  const deleteProbes = () => Promise.all(PROBES.map((key) => writer.call('delete', key)))
  let confirmedWhileFrozen = 0
  for (const fault of ['freeze', 'kill'] as const) {
    const node = await victim()
    const heal = () => (fault === 'freeze' ? node.thaw() : node.restart())
    if (fault === 'kill') {
      // A sentinel that is late with news of the last failover makes its clients reconnect, so a write may be pending.
      await waitUntil('the probes to be set', async () => {
        const results = await Promise.all(PROBES.map((key) => writer.call('set', key, 'old')))
        return !results.some(({ pending }) => pending)
      })
      await loseWritesFromNow(deployment, node)
      await deleteProbes()
      await writer.call('synced')
    }
    const began = performance.now()
    await node[fault]()
    if (fault === 'freeze') confirmedWhileFrozen = (await deleteProbes()).filter(({ pending }) => !pending).length
    await waitUntil('the breakers to open', async () => !(await breakers()).includes(true))
    if (deployment.nodes.length === 1) await sleep(1000).then(heal)
    await waitUntil('Redis to be in use again', async () => !(await breakers()).includes(false), { interval: 50 })
    outages[fault] = performance.now() - began
    if (deployment.nodes.length === 1) await sleep(500)
    else if (fault === 'freeze') {
      node.thaw()
      await awaitReplica(deployment, await victim())
    }
  }

  await everyWorker((worker) => worker.call('synced'))
  const probes = await everyWorker((worker) => Promise.all(PROBES.map((key) => worker.call('get', key))))
  const seconds = (performance.now() - trafficBegan) / 1000
  const reports = await everyWorker((worker) => worker.call('stopTraffic'))
  const sum = (field: 'calls' | 'refused' | 'stale') => reports.reduce((total, report) => total + report[field], 0)
  return {
    outages,
    confirmedWhileFrozen,
    cameBack: probes.flat().filter((value) => value !== undefined).length,
    replayed: (await writer.call('stats')).replayedInvalidations,
    callsPerSecond: sum('calls') / seconds,
    refused: sum('refused'),
    stale: sum('stale'),
    otherErrors: reports.flatMap(({ otherErrors }) => otherErrors),
    busiestSecond: busiestSecond(reports.flatMap(({ loadTimes }) => loadTimes)),
    mostLoaders: Math.max(...reports.map(({ mostLoaders }) => mostLoaders)),
    longestWait: Math.max(...reports.map(({ longestWait }) => longestWait)),
  }
}

/** What `primary` holds now outlives it, in a snapshot or on its replicas, and nothing later does. */
async function loseWritesFromNow({ nodes }: Deployment, primary: RedisNode): Promise<void> {
  if (nodes.length === 1) return void (await primary.command('SAVE'))
  const offset = Number(await primary.info('master_repl_offset'))
  for (const node of nodes) {
    if ((await node.info('master_port')) !== String(primary.port)) continue
    await waitUntil('a replica to catch up', async () => Number(await node.info('slave_repl_offset')) >= offset)
  }
  await primary.command('ACL', 'SETUSER', 'default', '-psync', '-sync')
  await primary.command('CLIENT', 'KILL', 'TYPE', 'replica')
}

/** Until `primary` could fail over in its turn. */
function awaitReplica({ nodes }: Deployment, primary: RedisNode) {
  const follows = async (node: typeof primary) =>
    node.answers &&
    new RegExp(`master_port:${primary.port}\\nmaster_link_status:up`).test(await node.command('INFO', 'replication'))
  return waitUntil('a replica to follow', async () => (await Promise.all(nodes.map(follows))).includes(true), {
    interval: 200,
  })
}
