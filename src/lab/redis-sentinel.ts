import { ensureInstalled } from './install.js'
import { LOOPBACK } from './ports.js'
import { RedisNode } from './redis.js'
import { Sandbox } from './sandbox.js'
import { waitUntil } from './wait.js'

const NAME = 'lab'

export interface RedisSentinelOptions {
  /** Default 1. */
  readonly replicas?: number
  /** Default 3. A majority is the quorum. */
  readonly sentinels?: number
  /** Milliseconds of silence after which a sentinel holds the primary to be down. Default 1,000. */
  readonly downAfter?: number
}

export interface RedisSentinelGroup {
  /** The first starts as the primary. */
  readonly nodes: readonly RedisNode[]
  readonly sentinels: readonly RedisNode[]
  /** For ioredis, or the cache's `redis` option. */
  readonly options: { readonly name: string; readonly sentinels: { host: string; port: number }[] }
  /** As the first sentinel that answers sees it. */
  primary(): Promise<RedisNode>
  stop(): Promise<void>
}

/** Starts a primary, replicas and sentinels, and resolves once a failover would succeed. */
export async function startRedisSentinel(options: RedisSentinelOptions = {}): Promise<RedisSentinelGroup> {
  const { replicas = 1, sentinels: count = 3, downAfter = 1000 } = options
  await ensureInstalled('redis')
  return Sandbox.build('sentinel', async (sandbox) => {
    const first = await RedisNode.start(sandbox, {})
    const followers = await Promise.all(
      Array.from({ length: replicas }, () => RedisNode.start(sandbox, { replicaof: `${LOOPBACK} ${first.port}` })),
    )
    // A sentinel asks the primary for its replicas at once, and then only every ten seconds.
    for (const node of followers) {
      await waitUntil('a Redis replica to sync', async () => (await node.info('master_link_status')) === 'up')
    }
    const settings = {
      [`sentinel monitor ${NAME}`]: `${LOOPBACK} ${first.port} ${Math.floor(count / 2) + 1}`,
      [`sentinel down-after-milliseconds ${NAME}`]: downAfter,
      // A split vote is repeated after twice this.
      [`sentinel failover-timeout ${NAME}`]: 3 * downAfter,
    }
    const sentinels = await Promise.all(
      Array.from({ length: count }, () => RedisNode.start(sandbox, settings, 'sentinel')),
    )
    for (const sentinel of sentinels) {
      await waitUntil(
        'the sentinels to find each other and the replicas',
        async () => (await sentinel.info('master0'))?.endsWith(`slaves=${replicas},sentinels=${count}`),
        { interval: 100 },
      )
    }
    const nodes = [first, ...followers]
    return {
      nodes,
      sentinels,
      options: { name: NAME, sentinels: sentinels.map(({ host, port }) => ({ host, port })) },
      async primary(): Promise<RedisNode> {
        const address = await sentinels
          .find((node) => node.answers)
          ?.command('SENTINEL', 'get-master-addr-by-name', NAME)
        const primary = nodes.find(({ port }) => address?.endsWith(`\n${port}`))
        if (!primary) throw new Error('no sentinel names a primary')
        return primary
      },
      stop: () => sandbox.stop(),
    }
  })
}
