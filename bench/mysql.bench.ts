// Throughput on a healthy semi-synchronous MariaDB pair, beside plain mysql2. WORK is a pattern for the rows to run;
// DELAY adds that many milliseconds to each round trip; CALLERS and ROUNDS set the load.
import { toText } from '../src/cli/report/text.js'
import { startMariaDb } from '../src/lab/mariadb.js'
import { spawnFaultProxy } from '../src/lab/proxy-process.js'
import { Duellists } from './duel.js'
import { SCHEMA, WORK } from './mysql-work.js'

const { WORK: pattern = '', DELAY = 0, CALLERS = 10, ROUNDS = 9 } = process.env
const settings = {
  innodb_flush_log_at_trx_commit: 1,
  sync_binlog: 1,
  innodb_buffer_pool_size: '256M',
  innodb_log_file_size: '256M',
}

const cluster = await startMariaDb({ settings })
const duellists = new Duellists(new URL('mysql-work.ts', import.meta.url))
const delay = Number(DELAY)
const proxies = await Promise.all(
  delay > 0 ? cluster.nodes.map(({ port }) => spawnFaultProxy({ target: port, delay })) : [],
)
try {
  await cluster.query(SCHEMA)
  const url = cluster.urlFor(...(delay > 0 ? proxies : cluster.nodes).map(({ port }) => port))
  const table = [['work', 'ridethrough', 'mysql2', 'ratio']]
  for (const work of Object.keys(WORK).filter((name) => new RegExp(pattern).test(name))) {
    const round = { work, url, callers: Number(CALLERS), millis: 300 }
    // A replica that is still applying one side's writes would slow the other side's turn.
    const { ours, peer, ratio } = await duellists.run(round, Number(ROUNDS), () => cluster.standby.catchUp())
    table.push([work, ours.toFixed(0), peer.toFixed(0), ratio.toFixed(2)])
  }
  const title = `Calls a second, ${CALLERS} callers, ${delay} ms added to each round trip. Medians of ${ROUNDS}.`
  console.log(toText({ title, sections: [{ table }] }))
} finally {
  duellists.stop()
  await Promise.all([cluster, ...proxies].map((each) => each.stop()))
}
