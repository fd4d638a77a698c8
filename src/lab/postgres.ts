import { makeCertificate } from './certificate.js'
import { APP, LabCluster, type Settings } from './cluster.js'
import { ensureInstalled } from './install.js'
import { LOOPBACK } from './ports.js'
import { PostgresNode, SUPERUSER } from './postgres-node.js'
import { programPath } from './programs.js'
import { Sandbox } from './sandbox.js'

export type { PostgresNode }
export type PostgresCluster = LabCluster<PostgresNode>

export interface PostgresOptions {
  /** Default 1. */
  readonly standbys?: number
  /** Whether commits wait for the first standby that is connected. Default true. */
  readonly synchronous?: boolean
  /** Refuse connections without TLS. The cluster's URLs then verify its `certificate`. */
  readonly tls?: boolean
  /** Default `'scram-sha-256'`. The superuser `postgres` has the same password as `app`. */
  readonly auth?: 'scram-sha-256' | 'md5' | 'password' | 'trust'
  /** For postgresql.conf on every node. Benchmarks want `{ fsync: true }`. */
  readonly settings?: Settings
}

/** May log in without a password, once a load balancer has created it for its health check. */
export const HEALTH_ROLE = 'health_check'

/** Small and quick to start, and safe to kill -9. */
export const POSTGRES_SETTINGS: Settings = {
  shared_buffers: '16MB',
  max_connections: 200,
  // A killed process loses nothing that it wrote; only a power cut would.
  fsync: false,
  // These segments then lie in the data folder and go with it.
  dynamic_shared_memory_type: 'mmap',
  wal_keep_size: '256MB',
  wal_retrieve_retry_interval: '50ms',
}

/** Starts a real primary with streaming standbys, installing PostgreSQL first if it is missing. */
export async function startPostgres(options: PostgresOptions = {}): Promise<PostgresCluster> {
  const { standbys = 1, synchronous = true, tls = false, auth = 'scram-sha-256' } = options
  await ensureInstalled('postgres')
  return Sandbox.build('postgres', async (sandbox) => {
    const certificate = tls ? await makeCertificate(sandbox) : undefined
    const parameters = certificate && `?sslmode=verify-full&sslrootcert=${encodeURIComponent(certificate.certFile)}`
    const cluster: PostgresCluster = new LabCluster(sandbox, 'postgres', certificate, parameters)
    // Unix sockets lie in the private folder, so the lab and the standbys can use them without a password.
    const access = [
      'local all all trust',
      'local replication all trust',
      `host postgres ${HEALTH_ROLE} ${LOOPBACK}/32 trust`,
      `${tls ? 'hostssl' : 'host'} all all ${LOOPBACK}/32 ${auth}\n`,
    ].join('\n')
    const settings: Settings = {
      ...POSTGRES_SETTINGS,
      listen_addresses: LOOPBACK,
      unix_socket_directories: sandbox.folder,
      hba_file: sandbox.write('pg_hba.conf', access),
      ident_file: sandbox.write('pg_ident.conf', ''),
      password_encryption: auth === 'md5' ? 'md5' : 'scram-sha-256',
      ...(certificate && { ssl: true, ssl_cert_file: certificate.certFile, ssl_key_file: certificate.keyFile }),
      ...options.settings,
    }
    for (let index = 0; index <= standbys; index++) {
      cluster.nodes.push(new PostgresNode(cluster, `node${index + 1}`, await sandbox.port(), settings, synchronous))
    }

    const { primary, password } = cluster
    await sandbox.run(programPath('postgres', 'initdb'), [
      ...['--pgdata', primary.dataFolder, '--username', SUPERUSER],
      ...['--no-sync', '--auth=trust', '--encoding=UTF8', '--locale=C'],
    ])
    // A copy of a server that has never run is a valid standby, and cheaper than a base backup.
    await Promise.all(cluster.standbys.map((node) => sandbox.run('cp', ['-Rp', primary.dataFolder, node.dataFolder])))
    await Promise.all(cluster.nodes.map((node) => node.start(node === primary ? undefined : primary)))
    await primary.administer(
      `ALTER ROLE ${SUPERUSER} PASSWORD '${password}'; CREATE ROLE ${APP} LOGIN PASSWORD '${password}'`,
      `CREATE DATABASE ${APP} OWNER ${APP}`,
    )
    await primary.enlist(cluster.standbys)
    return cluster
  })
}
