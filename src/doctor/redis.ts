import type { Redis } from 'ioredis'
import { type RedisHealth, readRedisHealth } from '../cache/health.js'
import { describeNode, openClient, toTemplate } from '../cache/redis/clients.js'
import { formatDuration } from '../policy/duration.js'
import {
  type Diagnosis,
  type Finding,
  findingsOf,
  NODE_TIMEOUT,
  type NodeSummary,
  reason,
  unreachableFinding,
  unreachableNode,
} from './finding.js'

const NEARLY_FULL = 0.9
/** Replicas report once a second. */
const LAGGING_SECONDS = 5
const RECENT = 24 * 3_600_000

type Fields = ReadonlyMap<string, string>

const megabytes = (bytes: number): string => `${(bytes / 2 ** 20).toFixed(1)} MB`

function replicasOf(info: Fields): NodeSummary[] {
  return [...info]
    .filter(([name]) => /^slave\d+$/.test(name))
    .map(([, line]) => {
      const { ip, port, state, lag } = Object.fromEntries(line.split(',').map((pair) => pair.split('=')))
      return {
        address: `${ip}:${port}`,
        role: state === 'online' ? 'replica' : 'syncing',
        lag: Number(lag),
        version: null,
      }
    })
}

function checkReplication({ role }: RedisHealth, info: Fields, replicas: readonly NodeSummary[]): Finding {
  const { ok, problem, warning } = findingsOf('replication')
  if (role !== 'master') {
    const link = `${info.get('master_host')}:${info.get('master_port')}, and its link is ${info.get('master_link_status')}`
    return problem(
      `This is a replica of ${link}. The cache cannot write to it.`,
      'Point the cache at the master, or at its Sentinels.',
    )
  }
  if (replicas.length === 0) {
    return warning(
      'It has no replica, so the cache starts cold if it dies.',
      'Add a replica, with Sentinel or Cluster to promote it, or size the origin limits for a cold cache.',
    )
  }
  const behind = replicas.filter(({ role, lag }) => role !== 'replica' || (lag ?? 0) > LAGGING_SECONDS)
  if (behind.length === 0) return ok(`Replicas online and current: ${replicas.length}.`)
  return warning(
    `${behind.map(({ address }) => address).join(', ')} is behind or still syncing.`,
    'Check its link and load. Promoted now, it would serve old values.',
  )
}

function checkMemory({ memory: { usedBytes, maxBytes, policy }, keys }: RedisHealth): Finding {
  const { ok, problem, warning } = findingsOf('memory')
  if (maxBytes === 0) {
    return warning(
      `It uses ${megabytes(usedBytes)} and has no limit, so it can grow until the system kills it.`,
      "Set maxmemory well under the machine's memory.",
    )
  }
  const usage = `It uses ${megabytes(usedBytes)} of ${megabytes(maxBytes)}, and has evicted ${keys.evicted} keys.`
  if (usedBytes < maxBytes * NEARLY_FULL) return ok(usage)
  return (policy === 'noeviction' ? problem : warning)(usage, 'Raise maxmemory, or shorten the lifetimes of keys.')
}

function checkEviction({ memory: { policy } }: RedisHealth): Finding {
  const { ok, warning, unknown } = findingsOf('eviction')
  const action = 'Set maxmemory-policy to volatile-lru, which evicts only keys that expire anyway.'
  if (policy === '') return unknown('The server does not report its policy.', action)
  if (policy === 'noeviction') return warning('Under noeviction a full server refuses every write.', action)
  if (policy.startsWith('allkeys'))
    return warning(`Under ${policy} a full server also evicts critical keys, which are meant never to expire.`, action)
  return ok(`${policy} evicts only keys that expire anyway.`)
}

function checkSlowLog({ slowLog, readAt }: RedisHealth): Finding {
  const { ok, warning, unknown } = findingsOf('slow log')
  if (!slowLog) return unknown('This user may not read it.', "Allow SLOWLOG GET, or look in your provider's console.")
  const recent = slowLog.filter(({ at }) => readAt - at < RECENT)
  if (recent.length === 0) return ok('No slow command in the last day.')
  const commands = [...new Set(recent.map(({ command }) => command))].join(', ')
  const slowest = formatDuration(Math.max(...recent.map(({ duration }) => duration)))
  return warning(
    `In the last day ${commands} held up every client, for up to ${slowest}.`,
    'Find the caller with SLOWLOG GET. Use SCAN for KEYS and UNLINK for DEL, and split large values.',
  )
}

async function examine(client: Redis, address: string): Promise<Diagnosis> {
  const health = await readRedisHealth(client)
  const info: Fields = new Map(
    Array.from((await client.info()).matchAll(/^(\w+):(.*)$/gm), ([, name = '', value = '']) => [name, value]),
  )
  const mode = info.get('redis_mode') ?? info.get('server_mode')
  if (mode === 'sentinel') throw new Error("it is a Sentinel. Give the master's URL")
  const replicas = replicasOf(info)
  const own = { address, role: health.role === 'master' ? 'master' : 'replica', lag: null, version: health.version }
  const findings = [
    checkReplication(health, info, replicas),
    checkMemory(health),
    checkEviction(health),
    checkSlowLog(health),
  ]
  if (mode === 'cluster')
    findings.push(findingsOf('nodes').unknown('This is one node of a Cluster.', 'Run doctor on each master.'))
  return { system: 'Redis', nodes: [own, ...replicas], findings }
}

/** Sends only INFO and SLOWLOG GET. */
export async function diagnoseRedis(url: string): Promise<Diagnosis> {
  if (!URL.canParse(url) || !new URL(url).hostname)
    throw new Error('the URL must name one host, as in redis://cache:6379')
  const client = openClient(toTemplate(url) as Redis, NODE_TIMEOUT)
  client.options.commandTimeout = NODE_TIMEOUT
  const address = describeNode(client)
  let cause: unknown
  // The reason arrives as an event; `connect` says only that the connection closed.
  client.on('error', (error) => {
    cause ??= error
  })
  try {
    await client.connect()
    return await examine(client, address)
  } catch (error) {
    return {
      system: 'Redis',
      nodes: [unreachableNode(address)],
      findings: [unreachableFinding(address, reason(cause ?? error))],
    }
  } finally {
    client.disconnect()
  }
}
