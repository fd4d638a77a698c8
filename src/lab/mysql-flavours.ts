import type { Settings } from './cluster.js'
import { ensureInstalled } from './install.js'
import { programPath } from './programs.js'

/** What differs between MariaDB and Oracle's MySQL, for the lab that runs either. */
export interface Flavour {
  readonly name: 'MariaDB' | 'MySQL'
  install(): Promise<void>
  server(): string
  /** The program and its arguments that fill a new data folder. */
  initialiser(): [command: string, ...args: string[]]
  /** Options that a data folder is made with, and the other server options. */
  readonly storage: Settings
  readonly settings: Settings
  /** Ends the application's URL when that has no TLS. */
  readonly plainParameters: string
  /** Files in a data folder that a copy must not share with its original. */
  readonly identityFiles: readonly string[]
  /** The column of a replica's status with the transactions that it has received. */
  readonly received: string
  /** The variable with the transactions that a server has committed. */
  readonly committed: string
  /** The function that waits for such transactions, and gives 0 once they are applied. */
  readonly waitFor: string
  /** SQL that makes a copy follow the primary at `address` from where it was copied. */
  follow(address: string): string
  /** Puts the lab's replication SQL, or the name of a variable or column, into this server's words. */
  reword(text: string): string
}

const MARIADB: Flavour = {
  name: 'MariaDB',
  install: () => ensureInstalled('mariadb'),
  server: () => programPath('mariadb'),
  initialiser: () => [
    programPath('mariadb', 'mariadb-install-db'),
    ...['--no-defaults', '--auth-root-authentication-method=normal', '--skip-test-db', '--skip-name-resolve'],
  ],
  storage: { innodb_log_file_size: '16M' },
  // Stopping a standby waits this many seconds for a silent primary.
  settings: { rpl_semi_sync_slave_kill_conn_timeout: 1 },
  plainParameters: '',
  identityFiles: [],
  received: 'Gtid_IO_Pos',
  committed: 'gtid_binlog_pos',
  waitFor: 'MASTER_GTID_WAIT',
  follow: (address) =>
    `SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos; CHANGE MASTER TO ${address}, MASTER_USE_GTID = slave_pos`,
  reword: (text) => text,
}

const MYSQL_WORDS: Readonly<Record<string, string>> = {
  'CHANGE MASTER': 'CHANGE REPLICATION SOURCE',
  MASTER: 'SOURCE',
  master: 'source',
  SLAVE: 'REPLICA',
  Slave: 'Replica',
  slave: 'replica',
}
const OLD_WORDS = new RegExp(Object.keys(MYSQL_WORDS).join('|'), 'g')

function oracleMysql(mysqld: string): Flavour {
  return {
    name: 'MySQL',
    install: async () => {},
    server: () => mysqld,
    initialiser: () => [mysqld, '--no-defaults', '--initialize-insecure'],
    storage: { innodb_redo_log_capacity: '16M' },
    settings: {
      gtid_mode: 'ON',
      enforce_gtid_consistency: 'ON',
      plugin_load: 'semisync_source.so;semisync_replica.so',
      // Its port and socket would be the same for every node.
      loose_mysqlx: 'OFF',
      local_infile: true,
    },
    // The first login after each start has to send the password, encrypted with the server's key.
    plainParameters: '?allowPublicKeyRetrieval=true',
    identityFiles: ['auto.cnf'],
    received: 'Retrieved_Gtid_Set',
    committed: 'gtid_executed',
    waitFor: 'WAIT_FOR_EXECUTED_GTID_SET',
    follow: (address) => `CHANGE MASTER TO ${address}, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1`,
    reword: (text) => text.replace(OLD_WORDS, (word) => MYSQL_WORDS[word] as string),
  }
}

const { RIDETHROUGH_MYSQLD: mysqld } = process.env

/** MariaDB, unless `RIDETHROUGH_MYSQLD` has the path of a `mysqld` of MySQL 8.0.30 or later. */
export const FLAVOUR: Flavour = mysqld ? oracleMysql(mysqld) : MARIADB
