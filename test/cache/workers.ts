import { type ChildProcess, fork } from 'node:child_process'
import { once } from 'node:events'
import { type RedisNode, startRedis } from '../../src/lab/redis.js'
import { startRedisCluster } from '../../src/lab/redis-cluster.js'
import { startRedisSentinel } from '../../src/lab/redis-sentinel.js'
import type { Actions } from './worker.js'

export class Worker {
  readonly child: ChildProcess = fork(new URL('worker.ts', import.meta.url), { execArgv: ['--import', 'tsx'] })
  readonly #calls = new Map<number, (reply: { value: never; error?: string }) => void>()
  #lastId = 0

  static async start(): Promise<Worker> {
    const worker = new Worker()
    await once(worker.child, 'message')
    worker.child.on('message', (reply: { id: number; value: never }) => worker.#calls.get(reply.id)?.(reply))
    return worker
  }

  call<N extends keyof Actions>(name: N, ...args: Parameters<Actions[N]>): Promise<Awaited<ReturnType<Actions[N]>>> {
    return new Promise((resolve, reject) => {
      this.#calls.set(++this.#lastId, ({ value, error }) => (error ? reject(new Error(error)) : resolve(value)))
      this.child.send({ id: this.#lastId, name, args })
    })
  }

  kill(): void {
    this.child.kill('SIGKILL')
  }
}

export interface Deployment {
  readonly redis: string | object
  readonly nodes: readonly RedisNode[]
  primaryOf(slot: number): Promise<RedisNode>
  stop(): Promise<void>
}

export const DEPLOYMENTS: Record<string, () => Promise<Deployment>> = {
  async 'one server'() {
    const node = await startRedis()
    return { redis: node.url, nodes: [node], primaryOf: async () => node, stop: () => node.stop() }
  },
  async Sentinel() {
    const group = await startRedisSentinel({ replicas: 2 })
    return { ...group, redis: group.options, primaryOf: group.primary }
  },
  async Cluster() {
    const cluster = await startRedisCluster()
    return { ...cluster, redis: cluster.options }
  },
}
