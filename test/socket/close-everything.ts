// Given a frozen server's TCP and WebSocket addresses, closes a socket in each state. It must then exit by itself.
import { reservePort } from '../../src/lab/ports.js'
import { waitUntil } from '../../src/lab/wait.js'
import { connect } from '../../src/socket/index.js'

const [tcp, ws] = process.argv.slice(2) as [string, string]
const refusing = `tcp://127.0.0.1:${(await reservePort()).port}`
const uncaught: string[] = []
process.on('uncaughtException', (error) => uncaught.push(error.message))

const sockets = Object.entries({
  connecting: connect(ws, { connectTimeout: '1h' }),
  handshaking: connect(tcp, { handshake: ({ receive }) => receive(), handshakeTimeout: '1h' }),
  open: connect(tcp, { heartbeat: { ping: 'PING', interval: '1h' }, closeTimeout: 20 }).on('open', () => {
    throw new Error('from a listener')
  }),
  waiting: connect(refusing, { reconnect: { backoff: { base: '1h', cap: '1h', immediateFirst: false } } }),
  'gave-up': connect(refusing, { reconnect: { attempts: 1 } }),
})
for (const [, socket] of sockets) {
  socket.send(Buffer.alloc(12_000_000))
  void socket.flushed()
}
await waitUntil('each socket to reach its state', () => sockets.every(([state, socket]) => socket.state === state))
const states = sockets.map(([, socket]) => socket.state)
await Promise.all(sockets.map(([, socket]) => socket.close()))
console.log(JSON.stringify({ states, uncaught }))
