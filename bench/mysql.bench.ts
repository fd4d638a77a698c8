// Throughput on a healthy semi-synchronous MariaDB pair, beside plain mysql2. throughput.ts lists the variables that
// choose what runs.
import { startMariaDb } from '../src/lab/mariadb.js'
import { SCHEMA, WORK } from './mysql-work.js'
import { compareThroughput } from './throughput.js'

const settings = {
  innodb_flush_log_at_trx_commit: 1,
  sync_binlog: 1,
  innodb_buffer_pool_size: '256M',
  innodb_log_file_size: '256M',
}

await compareThroughput({
  cluster: await startMariaDb({ settings }),
  schema: SCHEMA,
  module: new URL('mysql-work.ts', import.meta.url),
  works: Object.keys(WORK),
  peer: 'mysql2',
})
