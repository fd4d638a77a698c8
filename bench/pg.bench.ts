// Throughput on a healthy synchronous pair, beside plain pg. WORK is a pattern for the rows to run; DELAYS lists the
// round trips to add, in milliseconds; CALLERS and ROUNDS set the load.
import { toText } from '../src/cli/report/text.js'
import { startPostgres } from '../src/lab/postgres.js'
import { spawnFaultProxy } from '../src/lab/proxy-process.js'
import { Duellists } from './duel.js'
import { SCHEMA, WORK } from './pg-work.js'

const works = Object.keys(WORK).filter((name) => new RegExp(process.env.WORK ?? '').test(name))
const delays = (process.env.DELAYS ?? '0,2').split(',').map(Number)
const callers = Number(process.env.CALLERS ?? 10)
const rounds = Number(process.env.ROUNDS ?? 7)

const cluster = await startPostgres({ settings: { fsync: true, shared_buffers: '256MB', max_wal_size: '4GB' } })
const duellists = new Duellists(new URL('pg-work.ts', import.meta.url))
try {
  await cluster.query(SCHEMA)
  for (const delay of delays) {
    const delayed = delay > 0 ? cluster.nodes : []
    const proxies = await Promise.all(delayed.map(({ port }) => spawnFaultProxy({ target: port, delay })))
    const url = delay > 0 ? cluster.urlFor(...proxies.map(({ port }) => port)) : cluster.url
    const table = [['work', 'ridethrough', 'pg', 'ratio']]
    for (const work of works) {
      await cluster.query('TRUNCATE history')
      const { ours, peer, ratio } = await duellists.run({ work, url, callers, millis: 300 }, rounds)
      table.push([work, ours.toFixed(0), peer.toFixed(0), ratio.toFixed(2)])
    }
    const title = `Calls a second, ${callers} callers, ${delay} ms added to each round trip. Medians of ${rounds}.`
    console.log(`${toText({ title, sections: [{ table }] })}\n`)
    await Promise.all(proxies.map((proxy) => proxy.stop()))
  }
} finally {
  duellists.stop()
  await cluster.stop()
}
