import type { Endpoint, Settings } from './cluster.js'
import { ensureInstalled } from './install.js'
import { isListening, LOOPBACK } from './ports.js'
import type { PostgresCluster } from './postgres.js'
import { programPath } from './programs.js'
import { Sandbox } from './sandbox.js'

export interface PgBouncerOptions {
  readonly mode: 'session' | 'transaction'
  /** The port of a node, or of an HAProxy to follow failovers. Default: the present primary's. */
  readonly target?: number
  /** For pgbouncer.ini, such as `default_pool_size`. */
  readonly settings?: Settings
}

/** Starts PgBouncer for the application's user and database, with SCRAM on both sides and no TLS. */
export async function startPgBouncer(cluster: PostgresCluster, options: PgBouncerOptions): Promise<Endpoint> {
  const { mode, target = cluster.primary.port } = options
  await ensureInstalled('pgbouncer')
  return Sandbox.build('pgbouncer', async (sandbox) => {
    const port = await sandbox.port()
    const settings: Settings = {
      listen_addr: LOOPBACK,
      listen_port: port,
      unix_socket_dir: '',
      auth_type: 'scram-sha-256',
      auth_file: sandbox.write('users.txt', `"${cluster.user}" "${cluster.password}"\n`),
      pool_mode: mode,
      default_pool_size: 50,
      max_client_conn: 400,
      // By default it refuses clients for 15 s after one failed login to the server.
      server_login_retry: 0.2,
      ...options.settings,
    }
    const config = [
      '[databases]',
      `${cluster.database} = host=${LOOPBACK} port=${target}`,
      '[pgbouncer]',
      ...Object.entries(settings).map(([key, value]) => `${key} = ${value}`),
    ]
    const server = sandbox.spawn(programPath('pgbouncer'), [sandbox.write('pgbouncer.ini', `${config.join('\n')}\n`)])
    await server.waitUntil('PgBouncer to listen', () => isListening(port))
    return { port, url: cluster.urlFor(port), stop: () => sandbox.stop() }
  })
}
