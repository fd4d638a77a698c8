import { dirname } from 'node:path'
import type { Settings as Timings } from '../rto/profiles.js'
import { LOOPBACK } from './ports.js'
import { POSTGRES_SETTINGS } from './postgres.js'
import { SUPERUSER } from './postgres-node.js'
import { programPath } from './programs.js'

export const SCOPE = 'lab'

export interface Member {
  readonly name: string
  readonly port: number
  readonly restPort: number
}

export interface MemberPlace {
  readonly folder: string
  readonly dataFolder: string
  readonly etcdPort: number
  readonly password: string
}

/** A node's patroni.yml, as JSON, which is YAML too. */
export function patroniConfig(member: Member, place: MemberPlace, timings: Timings): string {
  const { ttl, loop_wait, retry_timeout, primary_start_timeout } = timings
  const [address, restAddress] = [member.port, member.restPort].map((port) => `${LOOPBACK}:${port}`)
  const { password } = place
  // Whatever bears on recovery time stays at PostgreSQL's default, since that time is what we measure.
  const parameters = { ...POSTGRES_SETTINGS, fsync: true, wal_retrieve_retry_interval: '5s' }
  return JSON.stringify({
    scope: SCOPE,
    name: member.name,
    // Patroni and PostgreSQL share one log, in which each line starts with the time of day in seconds.
    log: { format: '%(created).3f %(levelname)s: %(message)s' },
    restapi: { listen: restAddress, connect_address: restAddress },
    // Without `use_proxies` Patroni would learn etcd's own address and walk around a partition.
    etcd3: { hosts: `${LOOPBACK}:${place.etcdPort}`, use_proxies: true },
    watchdog: { mode: 'off' },
    bootstrap: {
      dcs: {
        ...{ ttl, loop_wait, retry_timeout, primary_start_timeout, master_start_timeout: primary_start_timeout },
        synchronous_mode: true,
        postgresql: { use_pg_rewind: true, parameters },
      },
      initdb: ['no-sync', 'data-checksums', { encoding: 'UTF8' }, { locale: 'C' }],
    },
    postgresql: {
      listen: address,
      connect_address: address,
      data_dir: place.dataFolder,
      bin_dir: dirname(programPath('postgres', 'initdb')),
      pgpass: `${place.dataFolder}.pgpass`,
      authentication: {
        superuser: { username: SUPERUSER, password },
        replication: { username: 'replicator', password },
      },
      basebackup: ['no-sync', { checkpoint: 'fast' }],
      parameters: { unix_socket_directories: place.folder, log_line_prefix: '%n ' },
      pg_hba: [
        'local all all trust',
        ...['all', 'replication'].map((db) => `host ${db} all ${LOOPBACK}/32 scram-sha-256`),
      ],
    },
  })
}

export function haproxyConfig(port: number, members: readonly Member[], timings: Timings): string {
  const intervals = (['inter', 'fastinter', 'downinter'] as const).map(
    (name) => `${name} ${Math.round(timings[name] * 1000)}ms`,
  )
  return `global
  maxconn 400
  log stdout format iso local0
listen primary
  bind ${LOOPBACK}:${port}
  log global
  option dontlog-normal
  timeout connect 4s
  timeout client 30m
  timeout server 30m
  option httpchk GET /primary
  http-check expect status 200
  default-server ${intervals.join(' ')} rise ${timings.rise} fall ${timings.fall} on-marked-down shutdown-sessions
${members.map((member) => `  server ${member.name} ${LOOPBACK}:${member.port} check port ${member.restPort}\n`).join('')}`
}
