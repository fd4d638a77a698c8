// Four processes with default timeouts, through a flush, a freeze and a kill of each kind of Redis.
import { ORIGIN, storm } from '../test/cache/storm.js'
import { DEPLOYMENTS, Worker } from '../test/cache/workers.js'

const workers = await Promise.all(Array.from({ length: 4 }, () => Worker.start()))
const table: Record<string, Record<string, number>> = {}
for (const [name, start] of Object.entries(DEPLOYMENTS)) {
  const deployment = await start()
  const result = await storm(deployment, workers)
  if (result.otherErrors.length > 0) throw new Error(`${name}: ${result.otherErrors[0]}`)
  table[name] = {
    'calls/s': Math.round(result.callsPerSecond),
    'peak loads/s': result.busiestSecond,
    'loaders at once': result.mostLoaders,
    'slowest call, ms': Math.round(result.longestWait),
    'deletes undone': result.cameBack,
    'frozen, ms': Math.round(result.outages.freeze ?? 0),
    'killed, ms': Math.round(result.outages.kill ?? 0),
  }
  await Promise.all(workers.map((worker) => worker.call('close')))
  await deployment.stop()
}
for (const worker of workers) worker.kill()
console.log(`Limits: ${JSON.stringify(ORIGIN)}`)
console.table(table)
