import { type NodeSummary, reason } from './finding.js'

export interface Timeout {
  readonly name: string
  /** 0 means none. */
  readonly millis: number
}

export interface ConnectionLimit {
  readonly name: string
  readonly limit: number
  readonly used: number
}

/** What the checks that PostgreSQL and MySQL share need to know of a node. */
export interface SqlNode extends NodeSummary {
  readonly role: 'primary' | 'standby' | 'read-only'
  /** Equal for two addresses of one server. */
  readonly server: string
  /** Whether a standby gets changes from upstream. Null where this user may not see it. */
  readonly receiving: boolean | null
  /** Closes a connection that sits idle. */
  readonly idleTimeout: Timeout
  /** Each ends a transaction whose client has vanished. The first is the one to set. */
  readonly abandonTimeouts: readonly [Timeout, ...Timeout[]]
  /** The server's own comes first. */
  readonly limits: readonly [ConnectionLimit, ...ConnectionLimit[]]
}

export interface Unreachable {
  readonly address: string
  readonly error: string
}

export interface Survey<Node extends SqlNode = SqlNode> {
  readonly nodes: readonly Node[]
  readonly unreachable: readonly Unreachable[]
}

export interface Host {
  readonly address: string
  /** The user's URL with this host alone. */
  readonly url: string
}

const MAX_HOSTS = 64

export function splitHosts(url: string, defaultPort: number): Host[] {
  const [, before, list = '', after] = /^(\w+:\/\/(?:[^/?#]*@)?)([^/?#]*)(.*)$/s.exec(url) ?? []
  const hosts = list.split(',')
  if (hosts.length > MAX_HOSTS) throw new Error(`the URL names more than ${MAX_HOSTS} hosts`)
  return hosts.map((host) => {
    const single = `${before}${host}${after}`
    if (host === '' || !URL.canParse(single)) throw new Error('the URL must name its hosts, as in db1:5432,db2:5432')
    return { address: /:\d+$/.test(host) ? host : `${host}:${defaultPort}`, url: single }
  })
}

/** Reads all nodes at once, so that silent ones cost one timeout between them. */
export async function survey<Node extends SqlNode>(
  hosts: readonly Host[],
  read: (host: Host) => Promise<Node>,
): Promise<Survey<Node>> {
  const results = await Promise.all(
    hosts.map((host) => read(host).catch((error): Unreachable => ({ address: host.address, error: reason(error) }))),
  )
  return {
    nodes: results.filter((result): result is Awaited<Node> => !('error' in result)),
    unreachable: results.filter((result): result is Unreachable => 'error' in result),
  }
}
