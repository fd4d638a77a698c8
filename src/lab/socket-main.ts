// The process behind `startSocketServer`.
import { once } from 'node:events'
import { readFileSync, rmSync } from 'node:fs'
import { createServer as createHttpServer } from 'node:http'
import { createServer as createHttpsServer } from 'node:https'
import { createServer, type Server, type Socket } from 'node:net'
import { createInterface } from 'node:readline'
import { createServer as createTlsServer } from 'node:tls'
import { LOOPBACK } from './ports.js'
import type { SocketServerPlan, SocketService } from './socket-server.js'

const { service, endpoints, certificate }: SocketServerPlan = JSON.parse(process.argv[2] as string)
const keys = certificate ? { cert: readFileSync(certificate.certFile), key: readFileSync(certificate.keyFile) } : {}

function answer(line: string): string {
  if (line === 'PING') return 'PONG'
  const id = /^(\d+) /.exec(line)?.[1]
  return id ? `ACK ${id}` : line
}

const SERVICES: Record<SocketService, (socket: Socket) => void> = {
  echo: (socket) => socket.pipe(socket),
  'hang-up': (socket) => socket.resetAndDestroy(),
  lines: (socket) =>
    createInterface({ input: socket })
      .on('line', (line) => socket.write(`${answer(line)}\n`))
      .on('error', () => {}),
}

function serveStream(socket: Socket): void {
  SERVICES[service](socket.setNoDelay().on('error', () => {}))
}

async function webSocketServer(secure: boolean): Promise<Server> {
  const { WebSocketServer } = await import('ws')
  const server = secure ? createHttpsServer(keys) : createHttpServer()
  new WebSocketServer({ server }).on('connection', (ws) => {
    ws.on('error', () => {})
    ws.on('message', (data, binary) => ws.send(service === 'lines' ? answer(String(data)) : data, { binary }))
  })
  return server
}

for (const { scheme, port, path } of endpoints) {
  let server: Server
  if (scheme === 'ws' || scheme === 'wss') server = await webSocketServer(scheme === 'wss')
  else server = scheme === 'tls' ? createTlsServer(keys, serveStream) : createServer(serveStream)
  if (path) rmSync(path, { force: true })
  await once(server.listen(path ? { path } : { port, host: LOOPBACK, backlog: 2048 }), 'listening')
}
console.log('listening')
