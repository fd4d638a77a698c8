import { parseArgs } from 'node:util'
import type { Diagnosis } from '../../doctor/finding.js'
import type { PoolProfile } from '../../doctor/sql-checks.js'
import { parseFailoverOptions } from '../../engine/options.js'
import { isProfileName } from '../../rto/profiles.js'
import { countFlag, durationFlag, urlFlag } from '../flag-values.js'
import { doctorReport } from '../report/doctor-report.js'
import { output } from '../report/output.js'

const HELP = `Usage: ridethrough doctor URL [options]

Reads a live set-up, changing nothing, and says what a failover would do to it. Give the application's own URL:

  postgres://app@db1:5432,db2:5432/shop    mysql://app@db1:3306,db2:3306/shop    redis://cache:6379

  --connections N  the most that the application's pools open together. Default 10
  --deadline T     the pool's failover.deadline: a duration or a profile's name. Default 45s
  --ledger SCHEMA  the pool's failover.ledger.schema
  --json           print the findings as JSON

Exit code: 0 if there is no problem, though there may be warnings; 1 if there is one; 2 if it could not run.`

const FLAGS = {
  connections: { type: 'string' },
  deadline: { type: 'string' },
  ledger: { type: 'string' },
  json: { type: 'boolean' },
  help: { type: 'boolean', short: 'h' },
} as const

/** Each driver is loaded only for its own URLs. */
async function diagnose(url: string, pool: PoolProfile): Promise<Diagnosis> {
  if (/^postgres(ql)?:\/\//.test(url)) return (await import('../../doctor/postgres.js')).diagnosePostgres(url, pool)
  if (/^mysql:\/\//.test(url)) return (await import('../../doctor/mysql.js')).diagnoseMysql(url, pool)
  if (/^rediss?:\/\//.test(url)) return (await import('../../doctor/redis.js')).diagnoseRedis(url)
  throw new Error('the URL must start with postgres://, mysql:// or redis://')
}

export async function run(args: string[]): Promise<number> {
  const { values: flags, positionals } = parseArgs({ args, options: FLAGS, allowPositionals: true })
  if (flags.help) {
    console.log(HELP)
    return 0
  }
  const [url] = positionals
  if (url === undefined || positionals.length > 1) throw new Error('give one URL. See --help.')
  const { deadline } = flags
  const diagnosis = await diagnose(urlFlag(url), {
    settings: parseFailoverOptions({
      ledger: { schema: flags.ledger },
      deadline: deadline === undefined || isProfileName(deadline) ? deadline : durationFlag('--deadline', deadline),
    }),
    connections: countFlag('--connections', flags.connections ?? '10', 1, 1_000_000),
  })
  await output(flags, diagnosis, doctorReport(diagnosis))
  return diagnosis.findings.some(({ level }) => level === 'problem') ? 1 : 0
}
