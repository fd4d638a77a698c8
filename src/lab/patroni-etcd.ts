import { once } from 'node:events'
import { type IncomingMessage, request } from 'node:http'
import { createInterface } from 'node:readline'
import { SCOPE } from './patroni-config.js'
import { LOOPBACK } from './ports.js'
import { programPath } from './programs.js'
import type { Sandbox } from './sandbox.js'

export interface LeaderChange {
  /** On the clock of `Date.now()`. */
  readonly at: number
  /** Undefined when the key expired or was given up. */
  readonly leader: string | undefined
}

export interface Etcd {
  readonly port: number
  /** Grows as Patroni's leader key changes. */
  readonly leaderChanges: readonly LeaderChange[]
}

interface WatchReply {
  readonly result?: { readonly events?: readonly { readonly kv: { readonly value?: string } }[] }
}

async function watchLeader(port: number): Promise<LeaderChange[]> {
  const key = Buffer.from(`/service/${SCOPE}/leader`).toString('base64')
  const watch = request({ host: LOOPBACK, port, method: 'POST', path: '/v3/watch', agent: false })
  // The watch ends with an error when the lab stops.
  watch.on('error', () => {}).end(JSON.stringify({ create_request: { key } }))
  const [response] = (await once(watch, 'response')) as [IncomingMessage]
  const changes: LeaderChange[] = []
  createInterface({ input: response })
    .on('error', () => {})
    .on('line', (line) => {
      for (const { kv } of (JSON.parse(line) as WatchReply).result?.events ?? []) {
        changes.push({ at: Date.now(), leader: kv.value && Buffer.from(kv.value, 'base64').toString() })
      }
    })
  return changes
}

export async function startEtcd(sandbox: Sandbox): Promise<Etcd> {
  const port = await sandbox.port()
  const [client, peer] = [port, await sandbox.port()].map((number) => `http://${LOOPBACK}:${number}`) as [
    string,
    string,
  ]
  const args = [
    ...['--data-dir', sandbox.path('etcd'), '--initial-cluster', `default=${peer}`],
    ...['--listen-client-urls', client, '--advertise-client-urls', client],
    ...['--listen-peer-urls', peer, '--initial-advertise-peer-urls', peer],
  ]
  // etcd 3.4 refuses to start on Arm without this.
  const etcd = sandbox.spawn(programPath('etcd'), args, { env: { ETCD_UNSUPPORTED_ARCH: process.arch } })
  await etcd.waitUntil('etcd to be healthy', async () => /"true"/.test(await (await fetch(`${client}/health`)).text()))
  return { port, leaderChanges: await watchLeader(port) }
}
