/** `problem`: writes fail or can be wrong now. `warning`: a failover would hurt. `unknown`: it could not be read. */
export type Level = 'problem' | 'warning' | 'unknown' | 'ok'

export type Check = 'nodes' | 'replication' | 'timeouts' | 'ledger' | 'connections' | 'memory' | 'eviction' | 'slow log'

export interface Finding {
  readonly check: Check
  readonly level: Level
  readonly message: string
  /** What to do. Only an `ok` has none. */
  readonly action?: string
}

export interface NodeSummary {
  readonly address: string
  readonly role: string
  /** Seconds behind its primary. Null for a primary, and where the server does not tell. */
  readonly lag: number | null
  readonly version: string | null
}

export interface Diagnosis {
  readonly system: string
  readonly nodes: readonly NodeSummary[]
  readonly findings: readonly Finding[]
}

/** How long a node gets for connecting, and for each answer. */
export const NODE_TIMEOUT = 5000

/** Makes the findings of one check. */
export function findingsOf(check: Check): {
  ok(message: string): Finding
} & Record<Exclude<Level, 'ok'>, (message: string, action: string) => Finding> {
  const at =
    (level: Level) =>
    (message: string, action: string): Finding => ({ check, level, message, action })
  return {
    ok: (message) => ({ check, level: 'ok', message }),
    problem: at('problem'),
    warning: at('warning'),
    unknown: at('unknown'),
  }
}

/** A name with several addresses fails with an AggregateError, which has no message of its own. */
export function reason(error: unknown): string {
  const first = error instanceof AggregateError ? error.errors[0] : error
  return first instanceof Error ? first.message : String(first)
}

export function unreachableNode(address: string): NodeSummary {
  return { address, role: 'unreachable', lag: null, version: null }
}

export function unreachableFinding(address: string, why: string): Finding {
  const action = 'Check that the server runs, and the address, credentials and TLS settings in the URL.'
  return findingsOf('nodes').problem(`${address} cannot be read: ${why.replace(/\.$/, '')}.`, action)
}

export function noLedger(why: string, action: string): Finding {
  const message = `There is no usable ledger, so a commit whose reply is lost will be unknown: ${why}.`
  return findingsOf('ledger').warning(message, action)
}
