// WORK is a pattern for the rows to run; DELAYS lists the round trips to add, in milliseconds; CALLERS and ROUNDS set
// the load.
import { toText } from '../src/cli/report/text.js'
import type { LabCluster, LabNode } from '../src/lab/cluster.js'
import { spawnFaultProxy } from '../src/lab/proxy-process.js'
import { Duellists } from './duel.js'

export interface Comparison {
  readonly cluster: LabCluster<LabNode>
  readonly schema: string
  /** The worker module, and the names of its works. */
  readonly module: URL
  readonly works: readonly string[]
  readonly peer: string
}

const { WORK = '', DELAYS = '0,2', CALLERS = 10, ROUNDS = 7 } = process.env

/** Prints a table for each delay, and stops the cluster. */
export async function compareThroughput({ cluster, schema, module, works, peer }: Comparison): Promise<void> {
  const duellists = new Duellists(module)
  const started: { stop(): Promise<unknown> }[] = [cluster]
  try {
    await cluster.query(schema)
    for (const delay of DELAYS.split(',').map(Number)) {
      const delayed = delay > 0 ? cluster.nodes : []
      const proxies = await Promise.all(delayed.map(({ port }) => spawnFaultProxy({ target: port, delay })))
      started.push(...proxies)
      const url = delay > 0 ? cluster.urlFor(...proxies.map(({ port }) => port)) : cluster.url
      const table = [['work', 'ridethrough', peer, 'ratio']]
      for (const work of works.filter((name) => new RegExp(WORK).test(name))) {
        await cluster.query('TRUNCATE history')
        const round = { work, url, callers: Number(CALLERS), millis: 300 }
        // A standby that is still applying one side's writes would slow the other side's turn.
        const duel = await duellists.run(round, Number(ROUNDS), () => cluster.standby.catchUp())
        table.push([work, duel.ours.toFixed(0), duel.peer.toFixed(0), duel.ratio.toFixed(2)])
      }
      const title = `Calls a second, ${CALLERS} callers, ${delay} ms added to each round trip. Medians of ${ROUNDS}.`
      console.log(`${toText({ title, sections: [{ table }] })}\n`)
    }
  } finally {
    duellists.stop()
    await Promise.all(started.map((each) => each.stop()))
  }
}
