// Sends one message of the given size, and ends the process as soon as the socket says that it is written.
import { connect } from '../../src/socket/index.js'

const [address, size, compress] = process.argv.slice(2) as [string, string, string?]
const socket = connect(address, compress ? { ws: { perMessageDeflate: true } } : {})
await socket.opened()
socket.send(Buffer.alloc(Number(size), 'x'))
await socket.flushed()
process.exit(0)
