// The process behind `spawnFaultProxy`. It answers each connection to `statsPort` with its port and counts.
import { createServer } from 'node:net'
import { type FaultProxyOptions, startFaultProxy } from './fault-proxy.js'
import { LOOPBACK } from './ports.js'

const { statsPort, ...options }: FaultProxyOptions & { statsPort: number } = JSON.parse(process.argv[2] as string)
const proxy = await startFaultProxy(options)
createServer((socket) => socket.end(JSON.stringify({ port: proxy.port, stats: proxy.stats() }))).listen(
  statsPort,
  LOOPBACK,
)
