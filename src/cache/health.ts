const SLOW_ENTRIES = 10

/** An ioredis connection to one node. For a Cluster, read each of `cluster.nodes('master')`. */
export interface HealthClient {
  call(command: string, ...args: (string | number)[]): Promise<unknown>
}

export interface SlowCommand {
  /** Milliseconds since the epoch. */
  readonly at: number
  /** Milliseconds. */
  readonly duration: number
  /** The name only: arguments may hold keys, values or passwords. */
  readonly command: string
}

/** Counts are since the server started. A figure that the server does not report is 0. */
export interface RedisHealth {
  readonly readAt: number
  /** The round trip of the reading, in milliseconds. */
  readonly latency: number
  readonly version: string
  readonly role: string
  readonly replicas: number
  readonly uptimeSeconds: number
  readonly memory: {
    readonly usedBytes: number
    /** 0 means no limit. */
    readonly maxBytes: number
    readonly policy: string
    readonly fragmentation: number
  }
  /** `share` is of one core, since the previous reading if there is one, and otherwise since the start. */
  readonly cpu: { readonly seconds: number; readonly share: number }
  readonly network: {
    readonly inputBytesPerSecond: number
    readonly outputBytesPerSecond: number
    readonly commandsPerSecond: number
    readonly clients: number
    readonly rejectedConnections: number
  }
  readonly keys: { readonly evicted: number; readonly expired: number; readonly hits: number; readonly misses: number }
  /** The latest ten, newest first. Missing where SLOWLOG is forbidden, as on some managed services. */
  readonly slowLog: readonly SlowCommand[] | undefined
}

/** Has no deadline of its own: the client's applies. */
export async function readRedisHealth(client: HealthClient, previous?: RedisHealth): Promise<RedisHealth> {
  const started = performance.now()
  const [info, slow] = await Promise.all([
    client.call('info'),
    client.call('slowlog', 'GET', SLOW_ENTRIES).catch(() => undefined),
  ])
  const latency = performance.now() - started
  const readAt = Date.now()
  const fields = new Map(Array.from(String(info).matchAll(/^(\w+):(.*)$/gm), ([, name, value]) => [name, value]))
  const text = (name: string): string => fields.get(name) ?? ''
  const number = (name: string): number => Number(text(name)) || 0

  const seconds = number('used_cpu_sys') + number('used_cpu_user')
  const uptimeSeconds = number('uptime_in_seconds')
  const comparable = previous && readAt > previous.readAt && uptimeSeconds >= previous.uptimeSeconds
  const share = comparable
    ? (Math.max(0, seconds - previous.cpu.seconds) * 1000) / (readAt - previous.readAt)
    : seconds / Math.max(1, uptimeSeconds)
  return {
    readAt,
    latency,
    version: text('redis_version'),
    role: text('role'),
    replicas: number('connected_slaves'),
    uptimeSeconds,
    memory: {
      usedBytes: number('used_memory'),
      maxBytes: number('maxmemory'),
      policy: text('maxmemory_policy'),
      fragmentation: number('mem_fragmentation_ratio'),
    },
    cpu: { seconds, share },
    network: {
      inputBytesPerSecond: number('instantaneous_input_kbps') * 1024,
      outputBytesPerSecond: number('instantaneous_output_kbps') * 1024,
      commandsPerSecond: number('instantaneous_ops_per_sec'),
      clients: number('connected_clients'),
      rejectedConnections: number('rejected_connections'),
    },
    keys: {
      evicted: number('evicted_keys'),
      expired: number('expired_keys'),
      hits: number('keyspace_hits'),
      misses: number('keyspace_misses'),
    },
    slowLog: (slow as [unknown, number, number, string[]][] | undefined)?.map(([, at, micros, [command = '']]) => ({
      at: at * 1000,
      duration: micros / 1000,
      command: command.toUpperCase(),
    })),
  }
}
