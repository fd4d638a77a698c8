import { connect } from 'node:net'
import { text } from 'node:stream/consumers'
import type { Endpoint } from './cluster.js'
import { ensureInstalled } from './install.js'
import { LOOPBACK } from './ports.js'
import { HEALTH_ROLE, type PostgresCluster } from './postgres.js'
import { programPath } from './programs.js'
import { Sandbox } from './sandbox.js'

export interface HaproxyOptions {
  /** Whether connections to a node are cut when it fails its checks. Default true. */
  readonly closeSessions?: boolean
}

export interface Haproxy extends Endpoint {
  /** Resolves once new connections go to the cluster's primary and nowhere else. */
  settled(): Promise<void>
}

/** A PostgreSQL protocol message in hexadecimal. The start-up message has no type. */
function message(type: string, body: string): string {
  const length = Buffer.alloc(4)
  length.writeUInt32BE(4 + body.length)
  return Buffer.concat([Buffer.from(type), length, Buffer.from(body)]).toString('hex')
}

const ASK_ROLE = [
  message('', `\0\x03\0\0user\0${HEALTH_ROLE}\0database\0postgres\0\0`),
  message('Q', "SELECT 'standby=' || pg_is_in_recovery()\0"),
  message('X', ''),
].join('')

/** Starts HAProxy as a single address for the cluster. It asks each node its role every 200 ms. */
export async function startHaproxy(
  cluster: PostgresCluster,
  { closeSessions = true }: HaproxyOptions = {},
): Promise<Haproxy> {
  await ensureInstalled('haproxy')
  await cluster.primary.query(
    `DO $$ BEGIN CREATE ROLE ${HEALTH_ROLE} LOGIN; EXCEPTION WHEN duplicate_object THEN END $$`,
  )
  return Sandbox.build('haproxy', async (sandbox) => {
    const port = await sandbox.port()
    const statsPort = await sandbox.port()
    const config = `
global
  nbthread 1
  maxconn 400
  stats socket ipv4@${LOOPBACK}:${statsPort} level user
listen primary
  mode tcp
  bind ${LOOPBACK}:${port}
  timeout connect 1s
  timeout check 1s
  timeout client 1h
  timeout server 1h
  option tcp-check
  tcp-check connect linger
  tcp-check send-binary ${ASK_ROLE}
  tcp-check expect binary ${Buffer.from('standby=false').toString('hex')}
  default-server check inter 200ms fall 2 rise 1 ${closeSessions ? 'on-marked-down shutdown-sessions' : ''}
${cluster.nodes.map((node) => `  server ${node.name} ${LOOPBACK}:${node.port}`).join('\n')}
`
    const server = sandbox.spawn(programPath('haproxy'), ['-db', '-f', sandbox.write('haproxy.cfg', config)])
    const isSettled = async (): Promise<boolean> => {
      const rows = (await text(connect(statsPort, LOOPBACK).end('show stat\n'))).split('\n')
      const isUp = (name: string): boolean =>
        rows.some((row) => row.startsWith(`primary,${name},`) && row.includes(',UP'))
      return cluster.nodes.every((node) => isUp(node.name) === (node === cluster.primary))
    }
    const settled = async (): Promise<void> => void (await server.waitUntil('HAProxy to find the primary', isSettled))
    await settled()
    return { port, url: cluster.urlFor(port), settled, stop: () => sandbox.stop() }
  })
}
