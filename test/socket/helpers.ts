import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { type AddressInfo, createServer, type Socket } from 'node:net'
import { createInterface } from 'node:readline'
import { promisify } from 'node:util'
import { connect, type LinkError, type SocketOptions, type Undelivered } from 'ridethrough/socket'
import { onTestFinished } from 'vitest'
import { nodeArguments } from '../../src/lab/node-script.js'
import { waitUntil } from '../../src/lab/wait.js'

export const QUICK = { attempts: Infinity, backoff: { base: 5, cap: 20 } }
export const PING = { ping: 'PING', pong: 'PONG' }

export const until = (check: () => unknown) => waitUntil(String(check), check, { interval: 2 })
export const numbered = (count: number) => Array.from({ length: count }, (_, index) => `${index + 1} reading`)

export const sendAndExit = (...args: string[]) =>
  promisify(execFile)(process.execPath, [...nodeArguments('send-and-exit', import.meta.url), ...args], {
    timeout: 50_000,
  })

/** A socket that retries quickly and is closed after the test, with a record of all but its messages. */
export function quietClient(address: string | string[], options: SocketOptions<string, string | Buffer> = {}) {
  const framing = String(address).startsWith('ws') ? undefined : 'lines'
  const socket = connect(address, { framing, reconnect: QUICK, ...options } as SocketOptions)
  const seen = { lost: [] as LinkError[], errors: [] as LinkError[], undelivered: [] as Undelivered<unknown>[] }
  socket.on('lost', (error) => seen.lost.push(error))
  socket.on('retry', ({ error }) => seen.errors.push(error))
  socket.on('undelivered', (report) => seen.undelivered.push(report))
  onTestFinished(() => socket.close())
  return { socket, ...seen }
}

export function client(...args: Parameters<typeof quietClient>) {
  const watched = quietClient(...args)
  const messages: unknown[] = []
  watched.socket.on('message', (message) => messages.push(message))
  return { ...watched, messages }
}

/** A server in this process, for tests that script the peer. `lines` holds what each connection received. */
export async function scriptedServer(onLine?: (line: string, peer: Socket, connection: number) => unknown) {
  const peers: Socket[] = []
  const lines: string[][] = []
  const server = createServer({ noDelay: true }, (peer) => {
    const connection = peers.push(peer.on('error', () => {})) - 1
    const received: string[] = []
    lines.push(received)
    createInterface({ input: peer })
      .on('error', () => {})
      .on('line', (line) => {
        received.push(line)
        onLine?.(line, peer, connection)
      })
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => {
    server.close()
    for (const peer of peers) peer.destroy()
  })
  const { port } = server.address() as AddressInfo
  const peer = async (index = 0) => (await until(() => peers[index])) as Socket
  return { address: `tcp://127.0.0.1:${port}`, port, server, peers, peer, lines }
}
