// Messages echoed by a server in another process, with a fixed number in flight, beside `net` and `ws` doing the same.

import { once } from 'node:events'
import { connect as connectNet } from 'node:net'
import { connect } from 'ridethrough/socket'
import { WebSocket } from 'ws'
import { median } from '../src/drill/series.js'
import { startSocketServer } from '../src/lab/socket-server.js'

const ROUNDS = 9
const ROUND_MS = 100

type Framing = 'raw' | 'lines' | 'length-prefixed'
type Message = string | Buffer
interface Client {
  send(message: Message): unknown
  close(): unknown
}
/** `arrived` is called for each whole message that comes back. */
type Opener = (size: number, arrived: () => void) => Promise<Client>

const server = await startSocketServer('echo', ['tcp', 'ws'])

function everyBytes(size: number, arrived: () => void): (chunk: Buffer) => void {
  let bytes = 0
  return (chunk) => {
    for (bytes += chunk.length; bytes >= size; bytes -= size) arrived()
  }
}

/** What any reader of length-prefixed frames must do: find each, and join the ones that span chunks. */
function everyFrame(arrived: (frame: Buffer) => void): (chunk: Buffer) => void {
  let pieces: Buffer[] = []
  let have = 0
  let need = 4
  return (chunk) => {
    pieces.push(chunk)
    have += chunk.length
    if (have < need) return
    const bytes = pieces.length === 1 ? chunk : Buffer.concat(pieces, have)
    let at = 0
    for (;;) {
      need = have - at < 4 ? 4 : 4 + bytes.readUInt32BE(at)
      if (have - at < need) break
      arrived(bytes.subarray(at + 4, at + need))
      at += need
    }
    have -= at
    pieces = have > 0 ? [bytes.subarray(at)] : []
  }
}

function plainNet(framing: Framing, corked: boolean): Opener {
  return async (size, arrived) => {
    const { hostname, port } = new URL(server.address())
    const socket = connectNet({ host: hostname, port: Number(port), noDelay: true })
    await once(socket, 'connect')
    let rest = ''
    if (framing === 'raw') socket.on('data', everyBytes(size, arrived))
    else if (framing === 'length-prefixed') socket.on('data', everyFrame(arrived))
    else {
      socket.setEncoding('utf8').on('data', (text: string) => {
        const parts = text.split('\n')
        parts[0] = rest + parts[0]
        rest = parts.pop() as string
        for (const _line of parts) arrived()
      })
    }
    const send = (message: Message): void => {
      if (corked && !socket.writableCorked) {
        socket.cork()
        process.nextTick(() => socket.uncork())
      }
      if (framing !== 'length-prefixed') socket.write(framing === 'lines' ? `${message}\n` : message)
      else {
        const frame = Buffer.allocUnsafe(4 + size)
        frame.set(message as Buffer, frame.writeUInt32BE(size))
        socket.write(frame)
      }
    }
    return { send, close: () => socket.destroy() }
  }
}

const plainWs: Opener = async (_size, arrived) => {
  const ws = new WebSocket(server.address('ws'))
  await once(ws, 'open')
  ws.on('message', (data, binary) => (binary ? data : data.toString()) && arrived())
  return { send: (message) => ws.send(message), close: () => ws.terminate() }
}

function ours(scheme: 'tcp' | 'ws', framing: Framing, iterate: boolean = false): Opener {
  return async (size, arrived) => {
    const socket = connect(server.address(scheme), { framing }).on('undelivered', () => {})
    const read = async (): Promise<void> => {
      for await (const _message of socket) arrived()
    }
    if (iterate) void read()
    else if (scheme === 'tcp' && framing === 'raw') socket.on('message', everyBytes(size, arrived) as () => void)
    else socket.on('message', arrived)
    await socket.opened()
    return socket
  }
}

/** Returns a function that runs one round, and gives its messages a second. */
async function prepare(open: Opener, message: Message, window: number) {
  let arrived = (): void => {}
  const client = await open(message.length, () => arrived())
  const round = (): Promise<number> =>
    new Promise((resolve) => {
      const start = performance.now()
      let running = true
      let sent = 0
      let received = 0
      setTimeout(() => {
        running = false
      }, ROUND_MS)
      arrived = () => {
        received++
        if (running) {
          sent++
          client.send(message)
        } else if (received === sent) resolve((received / (performance.now() - start)) * 1000)
      }
      for (; sent < window; sent++) client.send(message)
    })
  return { round, client, rates: [] as number[] }
}

const net = (framing: Framing): Opener[] => [plainNet(framing, false), plainNet(framing, true)]
const CASES: [name: string, text: boolean, openers: Opener[]][] = [
  ['tcp, raw', false, [ours('tcp', 'raw'), ...net('raw')]],
  ['tcp, length-prefixed', false, [ours('tcp', 'length-prefixed'), ...net('length-prefixed')]],
  ['tcp, lines', true, [ours('tcp', 'lines'), ...net('lines')]],
  ['tcp, lines, for await', true, [ours('tcp', 'lines', true), ...net('lines')]],
  ['ws, binary', false, [ours('ws', 'raw'), plainWs]],
  ['ws, text', true, [ours('ws', 'raw'), plainWs]],
]
const LOADS = [
  ['64 B', 64, 1000],
  ['64 KB', 65_536, 16],
  ['64 B', 64, 1],
] as const

const rows = []
for (const [name, text, openers] of CASES.filter(([name]) => name.includes(process.argv[2] ?? ''))) {
  for (const [label, size, window] of LOADS) {
    const bytes = Buffer.alloc(size, 'x')
    const runs = await Promise.all(openers.map((open) => prepare(open, text ? bytes.toString() : bytes, window)))
    for (let round = -1; round < ROUNDS; round++) {
      for (const run of round % 2 ? runs : runs.toReversed()) {
        const rate = await run.round()
        if (round >= 0) run.rates.push(rate)
      }
    }
    for (const { client } of runs) await client.close()
    const [own, plain, corked] = runs.map(({ rates }) => median(rates)) as [number, number, number?]
    rows.push({
      case: name,
      size: label,
      'in flight': window,
      'ridethrough /s': Math.round(own),
      'plain /s': Math.round(plain),
      '× plain': Number((own / plain).toFixed(2)),
      ...(corked && { '× corked net': Number((own / corked).toFixed(2)) }),
    })
  }
}
console.table(rows)
await server.stop()
