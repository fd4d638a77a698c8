// How a crowd of clients returns after an outage, and whether reconnecting leaks.
import { once } from 'node:events'
import { connect } from 'ridethrough/socket'
import { startSocketServer } from '../src/lab/socket-server.js'
import { waitUntil } from '../src/lab/wait.js'
import { sleep } from '../src/policy/sleep.js'

const CLIENTS = 1000
const OUTAGE_MS = 10_000
const RECONNECTS = 10_000
const heartbeat = { ping: 'PING', pong: 'PONG' }

const server = await startSocketServer('lines', ['tcp', 'ws'])

async function crowd(): Promise<void> {
  const clients = Array.from({ length: CLIENTS }, () => connect(server.address(), { framing: 'lines', heartbeat }))
  await Promise.all(clients.map((client) => client.opened()))
  await sleep(10_500) // Long enough to count as stable.
  const returns: number[] = []
  for (const client of clients) client.once('open', () => returns.push(performance.now()))
  await server.kill()
  await sleep(OUTAGE_MS)
  await server.start()
  const backAt = performance.now()
  await waitUntil('every client to return', () => returns.length === CLIENTS)
  await Promise.all(clients.map((client) => client.close()))

  const busiest = Math.max(...returns.map((from) => returns.filter((at) => at >= from && at < from + 100).length))
  const seconds = (at: number): number => Number(((at - backAt) / 1000).toFixed(1))
  console.table([
    {
      clients: returns.length,
      'busiest 100 ms': `${(100 * busiest) / CLIENTS}%`,
      'first back after (s)': seconds(Math.min(...returns)),
      'last back after (s)': seconds(Math.max(...returns)),
    },
  ])
  if (busiest > 0.15 * CLIENTS) process.exitCode = 1
}

async function churn(scheme: 'tcp' | 'ws'): Promise<Record<string, string | number>> {
  const socket = connect(server.address(scheme), {
    ...(scheme === 'tcp' && { framing: 'lines', heartbeat }),
    signal: new AbortController().signal,
    handshake: ({ send, receive }) => {
      send('hello')
      return receive()
    },
  }).on('undelivered', () => {})
  const row: Record<string, string | number> = { transport: scheme }
  for (let count = 1; count <= RECONNECTS; count++) {
    socket.send('reading')
    await once(socket, 'message')
    socket.reconnect()
    if (count % 2500 !== 0) continue
    await socket.opened()
    await sleep(50)
    globalThis.gc?.()
    globalThis.gc?.()
    const { heapUsed, external } = process.memoryUsage()
    row[`MB at ${count}`] = Number(((heapUsed + external) / 1e6).toFixed(2))
  }
  row['handles and timers'] = process.getActiveResourcesInfo().length
  await socket.close()
  return row
}

await crowd()
console.table([await churn('tcp'), await churn('ws')])
await server.stop()
