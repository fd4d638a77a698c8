import { connect as connectPlain } from 'node:net'
import { parseArgs } from 'node:util'
import { type SocketServer, startSocketServer } from '../../lab/socket-server.js'
import { waitUntil } from '../../lab/wait.js'
import { formatDuration } from '../../policy/duration.js'
import { sleep } from '../../policy/sleep.js'
import { connect } from '../../socket/index.js'
import { durationFlag } from '../flag-values.js'

const USAGE = `Usage: ridethrough demo socket [--interval 1s]

Sends readings to a real server, freezes it, replaces it, and prints what the socket does meanwhile.

  --interval  the heartbeat's interval, and the first wait between attempts, from 50ms to 10s. Default 1s`

const MISSES = 3

export async function run(args: string[]): Promise<number> {
  const { values } = parseArgs({
    args,
    options: { interval: { type: 'string' }, help: { type: 'boolean', short: 'h' } },
  })
  if (values.help) {
    console.log(USAGE)
    return 0
  }
  const interval = durationFlag('--interval', values.interval ?? '1s')
  if (interval < 50 || interval > 10_000) throw new Error('--interval must be from 50ms to 10s')
  const server = await startSocketServer()
  try {
    return await showOutage(server, interval)
  } finally {
    await server.stop()
  }
}

async function showOutage(server: SocketServer, interval: number): Promise<number> {
  const startedAt = performance.now()
  const say = (who: string, what: string): void =>
    console.log(`${((performance.now() - startedAt) / 1000).toFixed(2).padStart(7)}s  ${who.padEnd(11)}  ${what}`)
  const until = (what: string, check: () => boolean): Promise<unknown> => waitUntil(what, check, { timeout: 120_000 })
  console.log(`One outage, with a heartbeat of ${formatDuration(interval)} × ${MISSES} and acknowledged readings\n`)

  const { hostname, port } = new URL(server.address())
  const plain = connectPlain(Number(port), hostname).on('error', () => {})
  const socket = connect(server.address(), {
    framing: 'lines',
    heartbeat: { interval, misses: MISSES, ping: 'PING', pong: 'PONG' },
    reconnect: { attempts: Infinity, backoff: { base: interval }, stableAfter: interval },
    ack: { idOf: (reading) => Number.parseInt(String(reading), 10), ackOf: (line) => /^ACK (\d+)$/.exec(line)?.[1] },
  })
  const acknowledged: string[] = []
  let lostAt = 0
  socket.on('message', (line) => acknowledged.push(line))
  socket.on('open', ({ address, reconnected, downtime }) => {
    const again = `connected again after ${formatDuration(downtime)}, and sent what was waiting`
    say('ridethrough', reconnected ? again : `connected to ${address}`)
  })
  socket.on('lost', (error) => {
    lostAt = performance.now()
    say('ridethrough', `lost ${error.message}`)
  })
  socket.on('retry', ({ error, retry, delay }) => {
    const { queued, unacknowledged } = socket.stats()
    const next = `retry ${retry} ${delay === 0 ? 'at once' : `in ${formatDuration(delay)}`}`
    say('ridethrough', `${error.reason} failure; ${next}; ${unacknowledged} readings in doubt, ${queued} queued`)
  })

  let sent = 0
  const sensor = setInterval(() => socket.send(`${++sent} temperature=21.5`), interval / 10)
  try {
    await until('the first readings', () => acknowledged.length >= 15)
    server.freeze()
    const frozenAt = performance.now()
    say('server', 'frozen: its sockets stay open, and nothing answers')
    await until('the heartbeat to notice', () => lostAt > frozenAt)
    const detection = lostAt - frozenAt
    say('plain net', plain.readyState === 'open' ? 'has noticed nothing' : 'closed')

    say('server', 'killed')
    await server.kill()
    await sleep(1.5 * interval)
    await server.start()
    say('server', 'started again')
    await until('the socket to return', () => socket.state === 'open')
    await sleep(interval)
    clearInterval(sensor)
    await until('the last acknowledgement', () => socket.stats().queuedBytes === 0)

    const firstAcks = [...new Set(acknowledged)]
    const inOrder = firstAcks.every((line, index) => line === `ACK ${index + 1}`)
    console.log(`\nThe silent server was noticed after ${formatDuration(detection)}.`)
    console.log(
      `${sent} readings sent, ${firstAcks.length} acknowledged ${inOrder ? 'in order' : 'OUT OF ORDER'}, ` +
        `${sent - firstAcks.length} lost, ${socket.stats().messagesResent} resends.`,
    )
    return inOrder && firstAcks.length === sent ? 0 : 1
  } finally {
    clearInterval(sensor)
    plain.destroy()
    await socket.close()
  }
}
