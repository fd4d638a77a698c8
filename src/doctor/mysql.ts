import { parseEndpoints, splitUrl } from '../engine/endpoints.js'
import { formatDuration } from '../policy/duration.js'
import { type Diagnosis, type Finding, findingsOf } from './finding.js'
import { isOn, type MysqlLedger, type MysqlNode, readMysqlNode } from './mysql-node.js'
import { diagnoseSql, type PoolProfile } from './sql-checks.js'
import { survey } from './sql-node.js'

/** Long enough for someone to repair a replica before the primary goes on without one. */
const SAFE_SEMI_SYNC_TIMEOUT = 3_600_000

function checkSemiSync({ globals }: MysqlNode): Finding {
  const { ok, problem, warning } = findingsOf('replication')
  const semiSync = (name: string): string | undefined => globals.get(`rpl_semi_sync_master_${name}`)
  const timeout = Number(semiSync('timeout'))
  if (!isOn(semiSync('enabled'))) {
    return warning(
      'Semi-synchronous replication is off, so a failover can lose acknowledged commits.',
      'Turn it on, with the wait point AFTER_SYNC, unless shared storage or a cluster protocol already keeps commits.',
    )
  }
  if (!isOn(semiSync('status'))) {
    const message = 'Semi-synchronous replication has fallen back to asynchronous, so a failover can lose commits.'
    return warning(message, 'Bring a semi-synchronous replica back.')
  }
  if (semiSync('clients') === '0') {
    const message = `No semi-synchronous replica is connected, so a commit waits for up to ${formatDuration(timeout)}.`
    return problem(message, 'Bring a semi-synchronous replica back.')
  }
  if (semiSync('wait_point') !== 'AFTER_SYNC') {
    return warning(
      'Commits are visible before a replica has them.',
      'Set the semi-synchronous wait point to AFTER_SYNC.',
    )
  }
  if (timeout < SAFE_SEMI_SYNC_TIMEOUT) {
    return warning(
      `After ${formatDuration(timeout)} without a replica the primary goes on alone, and a failover can then lose commits.`,
      'Raise the semi-synchronous timeout to an hour or more, with two replicas so that one may fail.',
    )
  }
  return ok('Commits wait for a replica. Let it apply its relay log before you promote it.')
}

function checkFlush({ globals }: MysqlNode): Finding[] {
  const names = ['innodb_flush_log_at_trx_commit', ...(isOn(globals.get('log_bin')) ? ['sync_binlog'] : [])]
  const lax = names.filter((name) => globals.get(name) !== '1')
  if (lax.length === 0) return []
  const message = `With ${lax.map((name) => `${name} = ${globals.get(name)}`).join(' and ')}, a power cut can lose commits.`
  return [findingsOf('replication').warning(message, `Set ${lax.join(' and ')} to 1.`)]
}

function checkLedger({ database, missing, denied, nonTransactional }: MysqlLedger): Finding[] {
  const { ok, warning } = findingsOf('ledger')
  const unknown = 'so a commit whose reply is lost will be unknown'
  if (database === null) return [warning(`The URL names no database, ${unknown}.`, 'Add the database to the URL.')]
  const state = missing.length > 0 ? 'will be created on the first write' : 'are in place'
  const findings = [
    denied.length > 0
      ? warning(`This user lacks ${denied.join(', ')}, ${unknown}.`, `Grant those rights in ${database}.`)
      : ok(`The ledger's tables in ${database} ${state}.`),
  ]
  if (nonTransactional.length === 0) return findings
  const message = `No rollback undoes a write to ${nonTransactional.join(', ')}, so the ledger cannot speak for one.`
  return [...findings, warning(message, 'Convert such tables with ALTER TABLE ... ENGINE=InnoDB.')]
}

export async function diagnoseMysql(url: string, pool: PoolProfile): Promise<Diagnosis> {
  const driver = await import('mysql2/promise')
  const { url: uri, hosts } = splitUrl(url)
  if (!URL.canParse(uri)) throw new Error('the URL must look like mysql://app@db1:3306,db2:3306/shop')
  const endpoints = parseEndpoints(hosts ?? new URL(uri).host, '', 3306)
  const found = await survey(endpoints, (endpoint) => readMysqlNode(driver, uri, endpoint))
  const primary = found.nodes.find(({ role }) => role === 'primary')
  const own = primary?.ledger ? [checkSemiSync(primary), ...checkFlush(primary), ...checkLedger(primary.ledger)] : []
  const isMariaDb = found.nodes.some(({ version }) => version?.includes('MariaDB'))
  return diagnoseSql(isMariaDb ? 'MariaDB' : 'MySQL', found, pool, own)
}
