import { connect } from 'node:net'
import { json } from 'node:stream/consumers'
import type { FaultProxyOptions, ProxyStats } from './fault-proxy.js'
import { nodeArguments } from './node-script.js'
import { LOOPBACK } from './ports.js'
import { Sandbox } from './sandbox.js'

export interface ProxyProcess {
  readonly port: number
  stats(): Promise<ProxyStats>
  stop(): Promise<void>
}

/** A proxy that delays and counts in a process of its own, so that a benchmark's event loop does not carry it. */
export function spawnFaultProxy(options: FaultProxyOptions): Promise<ProxyProcess> {
  return Sandbox.build('proxy', async (sandbox) => {
    const statsPort = await sandbox.port()
    const args = [...nodeArguments('proxy-main'), JSON.stringify({ ...options, statsPort })]
    const child = sandbox.spawn(process.execPath, args, { keepUser: true })
    const ask = async (): Promise<{ port: number; stats: ProxyStats }> =>
      (await json(connect(statsPort, LOOPBACK))) as { port: number; stats: ProxyStats }
    const { port } = await child.waitUntil('the proxy to listen', ask)
    return { port, stats: async () => (await ask()).stats, stop: () => sandbox.stop() }
  })
}
