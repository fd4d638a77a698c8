import type { Call } from './call.js'
import type { Target } from './cluster.js'
import type { Context } from './context.js'
import type { Marker, Plan, Reply, Request, Verdict } from './dialect.js'
import { CommitUnknownError, describeError } from './errors.js'
import type { Line } from './line.js'
import { READ_ONLY } from './sending.js'
import type { Tether } from './tether.js'
import type { Transaction } from './transaction.js'

/** `lost` here means known not to have committed. `resolved` means committed, though the reply never came. */
export type CommitOutcome = Reply | { readonly type: 'resolved'; readonly stored: string | null; readonly error: Error }

/** Markers are kept for a day, so the lack of one proves something only for a recent commit. */
const TRUSTED_FOR = 60 * 60_000
const UNMARKED_FOR = 60_000
const ROLLBACK: Plan = { end: 'rollback' }

/** Sends a session's commits, and finds out what became of one whose reply is lost. */
export class Committer<Q extends Request> {
  readonly #context: Context<Q>
  readonly #tether: Tether<Q>
  readonly #restore: (line: Line<Q>) => Promise<void>
  #markerFailures = 0
  #unmarkedUntil = 0

  /** `restore` gives a line the session's settings. */
  constructor(context: Context<Q>, tether: Tether<Q>, restore: (line: Line<Q>) => Promise<void>) {
    this.#restore = restore
    this.#context = context
    this.#tether = tether
  }

  marker(line: Line<Q>): Marker | undefined {
    if (line.link.confined || line.usedAt < this.#unmarkedUntil) return undefined
    return this.#context.cluster.ledger.marker(line)
  }

  /** `reader` is a transaction that seems only to have read. Throws `CommitUnknownError` when it cannot tell. */
  async commit(line: Line<Q>, request: Q | undefined, plan: Plan, reader?: Transaction<Q>): Promise<CommitOutcome> {
    const { ledger } = this.#context.cluster
    const sentAt = Date.now()
    this.#tether.mayCommit = true
    try {
      const reply = await line.send(request, plan)
      if (reply.type === 'done') {
        if (plan.marker && reply.marked) ledger.acknowledge(line, plan.marker)
        this.#markerFailures = 0
        return reply
      }
      if (reply.type === 'refused' && reply.refusal !== 'unknown') {
        this.#tether.mayCommit = false
        if (reply.refusal === 'marker') this.#markerFailed()
        // MySQL undoes only the marker. A transaction by hand might not replay, so it commits without one.
        const survives = reply.refusal === 'marker' && !line.lost && line.link.status === 'open'
        if (survives && request?.statement.kind === 'commit') {
          return await this.commit(line, request, { ...plan, marker: undefined }, reader)
        }
        await rollBack(line)
        return reply
      }
      line.drop(reply.error)
      this.#tether.resolving = true
      return await this.#resolve(line, plan.marker, reply.error, sentAt, reader)
    } finally {
      this.#tether.mayCommit = this.#tether.resolving = false
    }
  }

  /** So the caller's function must not run again, and its next replica read must wait for this write. */
  mayHaveCommitted(call: Call<Q>): void {
    call.options.scope?.commit()
    this.#context.telemetry.wroteAt = performance.now()
  }

  unknown(why: string, cause: Error): CommitUnknownError {
    this.#context.telemetry.counters.commitsUnknown++
    return new CommitUnknownError(why, cause)
  }

  #markerFailed(): void {
    this.#context.cluster.ledger.dropped()
    // The ledger was there a moment ago, so it is this session that cannot reach it.
    if (++this.#markerFailures >= 2) this.#unmarkedUntil = performance.now() + UNMARKED_FOR
  }

  async #resolve(
    line: Line<Q>,
    marker: Marker | undefined,
    error: Error,
    sentAt: number,
    reader: Transaction<Q> | undefined,
  ): Promise<CommitOutcome> {
    const { cluster, telemetry } = this.#context
    if (reader) {
      if (reader.readOnly || (await this.#onlyRead(reader, error))) return { type: 'resolved', stored: null, error }
      throw this.unknown('a statement that looked like a read turned out to write', error)
    }
    if (!marker) {
      const { location, reason } = cluster.ledger
      throw this.unknown(location ? 'its transaction could not take a marker' : `there is no ledger (${reason})`, error)
    }

    const verdict = await this.#persist(error, (fresh) => this.#fence(line, fresh, marker), 'primary').finally(() => {
      // The session itself belongs on another node.
      if (this.#context.target !== 'primary') void this.#tether.retire()
    })
    if (typeof verdict === 'string') throw this.unknown(verdict, error)
    if (!verdict.committed && Date.now() - sentAt > TRUSTED_FOR)
      throw this.unknown('it was sent over an hour ago', error)
    telemetry.counters.commitsResolved++
    if (verdict.committed) {
      line.usedAt = performance.now()
      cluster.ledger.acknowledge(line, marker)
      return { type: 'resolved', stored: verdict.stored, error }
    }
    this.#tether.condemn(line)
    return { type: 'lost', error }
  }

  /** A read could see a commit that no standby has yet; the fence is a write, which waits for replication. */
  async #fence(old: Line<Q>, line: Line<Q>, marker: Marker): Promise<Verdict | string | undefined> {
    if (line.era !== old.era) return 'the new primary has another history'
    const answer = await line.run((link) => link.fence(marker))
    if (answer === 'unusable') return 'the ledger cannot be used on the current primary'
    if (answer !== 'again') return answer
    // The old backend has its marker but will never get the COMMIT, and would block the fence until it times out.
    if (line.server !== old.server) return undefined
    await line.run(async (link) => (await link.inspect(old.link)) === 'idle' && link.evict(old.link))
    return undefined
  }

  /** A view can hide a write. The same statements in a read-only transaction show whether one did. */
  #onlyRead({ journal }: Transaction<Q>, error: Error): Promise<boolean> | boolean {
    const reads = journal.map(({ request }) => request).filter(({ statement }) => statement.kind === 'read')
    if (reads.length === 0) return true
    return this.#persist(error, async (line) => {
      await this.#restore(line)
      for (const request of reads) {
        if (line.lost) return undefined
        const reply = await line.send(request, READ_ONLY)
        await rollBack(line)
        if (reply.type === 'refused' && reply.refusal === 'readOnly') return false
      }
      return line.lost ? undefined : true
      // That line has the settings from before this commit, and the session's owner has never heard of it.
    }).finally(() => void this.#tether.retire())
  }

  /** Asks on line after line until there is an answer. The caller's abort does not apply: it wants the truth too. */
  async #persist<T>(
    cause: Error,
    ask: (line: Line<Q>) => Promise<T | undefined>,
    target: Target<Q> = this.#context.target,
  ): Promise<T> {
    const tether = this.#tether
    try {
      return await tether.connector.within(target, undefined, async (signal) => {
        for (;;) {
          const line = await tether.bare(target === 'any' || target === 'prefer-standby' ? 'primary' : target, signal)
          const answer = await tether.guard(line, signal, () => ask(line))
          if (answer !== undefined) return answer
        }
      })
    } catch (error) {
      const [what] = describeError(error as Error).split(' Nothing was committed')
      throw this.unknown(`the ledger gave no answer (${what})`, cause)
    }
  }
}

/** Ends whatever transaction the line is in. If even that is refused, the line cannot be trusted. */
export async function rollBack<Q extends Request>(line: Line<Q>): Promise<void> {
  if (line.lost || line.link.status === 'idle') return
  const reply = await line.send(undefined, ROLLBACK)
  if (reply.type === 'refused') line.drop(reply.error)
}
