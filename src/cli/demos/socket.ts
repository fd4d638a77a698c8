import { connect as connectPlain } from 'node:net'
import { parseArgs } from 'node:util'
import { type TimedCall, timeSeries } from '../../drill/series.js'
import { type SocketServer, startSocketServer } from '../../lab/socket-server.js'
import { waitUntil } from '../../lab/wait.js'
import { formatDuration } from '../../policy/duration.js'
import { sleep } from '../../policy/sleep.js'
import { connect } from '../../socket/index.js'
import { durationFlag } from '../flag-values.js'
import { checkHtmlPath, OUTPUT_FLAGS, writeHtml } from '../report/output.js'
import { eventLine, type SocketDemoResult, type SocketEvent, socketReport, summary } from './socket-report.js'

const USAGE = `Usage: ridethrough demo socket [--interval 1s] [--json] [--html FILE]

Sends readings to a real server, freezes it, replaces it, and prints what the socket does meanwhile.

  --interval T   the heartbeat's interval, and the first wait between attempts, from 50ms to 10s. Default 1s
  --json         print the results as JSON; progress goes to stderr
  --html FILE    also write a page with charts

Exit code: 0 if every reading was acknowledged in order, 1 if not, 2 if the demo could not run.`

const MISSES = 3

export async function run(args: string[]): Promise<number> {
  const { values } = parseArgs({
    args,
    options: { ...OUTPUT_FLAGS, interval: { type: 'string' }, help: { type: 'boolean', short: 'h' } },
  })
  if (values.help) {
    console.log(USAGE)
    return 0
  }
  const interval = durationFlag('--interval', values.interval ?? '1s')
  if (interval < 50 || interval > 10_000) throw new Error('--interval must be from 50ms to 10s')
  checkHtmlPath(values.html)
  const server = await startSocketServer()
  const result = await showOutage(server, interval, values.json ? console.error : console.log).finally(() =>
    server.stop(),
  )
  console.log(values.json ? JSON.stringify(result, null, 2) : ['', ...summary(result)].join('\n'))
  if (values.html !== undefined) await writeHtml(values.html, socketReport(result))
  return result.inOrder && result.acknowledged === result.sent ? 0 : 1
}

async function showOutage(
  server: SocketServer,
  interval: number,
  print: (line: string) => void,
): Promise<SocketDemoResult> {
  const startedAt = performance.now()
  const events: SocketEvent[] = []
  const say = (who: SocketEvent['who'], what: string): void => {
    const event = { at: performance.now() - startedAt, who, what }
    events.push(event)
    print(eventLine(event))
  }
  const until = (what: string, check: () => boolean): Promise<unknown> => waitUntil(what, check, { timeout: 120_000 })
  print(`One outage, with a heartbeat of ${formatDuration(interval)} × ${MISSES} and acknowledged readings\n`)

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
  const readings: TimedCall[] = []
  socket.on('message', (line) => {
    acknowledged.push(line)
    const reading = readings[Number(line.slice('ACK '.length)) - 1]
    if (reading?.outcome === 'pending') Object.assign(reading, { endedAt: performance.now(), outcome: 'acknowledged' })
  })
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

  const sensor = setInterval(() => {
    readings.push({ startedAt: performance.now(), endedAt: undefined, outcome: 'pending' })
    socket.send(`${readings.length} temperature=21.5`)
  }, interval / 10)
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
    return {
      detection,
      sent: readings.length,
      acknowledged: firstAcks.length,
      inOrder: firstAcks.every((line, index) => line === `ACK ${index + 1}`),
      resent: socket.stats().messagesResent,
      events,
      series: timeSeries({ orders: readings, startedAt, endedAt: performance.now() }, interval / 2),
    }
  } finally {
    clearInterval(sensor)
    plain.destroy()
    await socket.close()
  }
}
