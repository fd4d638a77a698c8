import { ensureInstalled } from './install.js'
import { LOOPBACK } from './ports.js'
import { RedisNode } from './redis.js'
import { Sandbox } from './sandbox.js'
import { waitUntil } from './wait.js'

const SLOTS = 16_384

export interface RedisClusterOptions {
  /** Default 3, the fewest that can elect a replacement. */
  readonly shards?: number
  /** For each shard. Default 1. */
  readonly replicas?: number
  /** Milliseconds of silence after which a node is held to be down. Default 1,000. */
  readonly nodeTimeout?: number
}

export interface RedisCluster {
  /** The first primaries, then their replicas in the same order. */
  readonly nodes: readonly RedisNode[]
  /** For the cache's `redis` option. */
  readonly options: { readonly cluster: { host: string; port: number }[] }
  /** As the first node that answers sees it. */
  primaryOf(slot: number): Promise<RedisNode>
  stop(): Promise<void>
}

/** Starts a Cluster in which a dead shard leaves the others serving, and resolves once a failover would succeed. */
export async function startRedisCluster(options: RedisClusterOptions = {}): Promise<RedisCluster> {
  const { shards = 3, replicas = 1, nodeTimeout = 1000 } = options
  await ensureInstalled('redis')
  return Sandbox.build('redis-cluster', async (sandbox) => {
    const members = await Promise.all(
      Array.from({ length: shards * (1 + replicas) }, async () => {
        // The default, 10,000 above the client port, is not reserved for us.
        const bus = await sandbox.port()
        const node = await RedisNode.start(sandbox, {
          'cluster-enabled': 'yes',
          'cluster-port': bus,
          'cluster-node-timeout': nodeTimeout,
          'cluster-require-full-coverage': 'no',
          'cluster-replica-validity-factor': 0,
        })
        return { node, bus, id: await node.command('CLUSTER', 'MYID') }
      }),
    )
    const nodes = members.map(({ node }) => node)
    const everyNode = (what: string, check: (node: RedisNode, index: number) => Promise<boolean>): Promise<unknown> =>
      Promise.all(nodes.map((node, index) => waitUntil(what, () => check(node, index), { interval: 100 })))

    const boundary = (shard: number): number => Math.floor((SLOTS * shard) / shards)
    for (const [index, node] of nodes.entries()) {
      await node.command('CLUSTER', 'SET-CONFIG-EPOCH', index + 1)
      if (index < shards) await node.command('CLUSTER', 'ADDSLOTSRANGE', boundary(index), boundary(index + 1) - 1)
    }
    for (const { node, bus } of members.slice(1)) await nodes[0]?.command('CLUSTER', 'MEET', LOOPBACK, node.port, bus)
    await everyNode('the Cluster nodes to meet', async (node, index) => {
      const known = await node.command('CLUSTER', 'NODES')
      if (!members.every(({ id }) => known.includes(id))) return false
      if (index >= shards) await node.command('CLUSTER', 'REPLICATE', members[index % shards]?.id ?? '')
      return true
    })
    await everyNode(
      'the Cluster to agree',
      async (node) =>
        (await node.command('CLUSTER', 'INFO')).includes('cluster_state:ok') &&
        (await node.command('CLUSTER', 'NODES')).split('slave').length - 1 === shards * replicas &&
        (await node.info('master_link_status')) !== 'down',
    )

    return {
      nodes,
      options: { cluster: nodes.map(({ host, port }) => ({ host, port })) },
      async primaryOf(slot: number): Promise<RedisNode> {
        const table = (await nodes.find((node) => node.answers)?.command('CLUSTER', 'NODES')) ?? ''
        const holds = (range: string): boolean => {
          const [first = 0, last = first] = range.split('-').map(Number)
          return slot >= first && slot <= last
        }
        const line = table.split('\n').find((row) => row.split(' ').slice(8).some(holds))
        const primary = members.find(({ id }) => line?.startsWith(id))
        if (!primary) throw new Error(`no node holds slot ${slot}`)
        return primary.node
      },
      stop: () => sandbox.stop(),
    }
  })
}
