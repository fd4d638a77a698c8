import { Attempts } from './attempts.js'
import type { Call } from './call.js'
import { Committer, rollBack } from './committer.js'
import type { Context } from './context.js'
import type { Continuity } from './continuity.js'
import type { Done, Plan, Refused, Request, TransactionMode } from './dialect.js'
import {
  ReplayLimitError,
  ResultLostError,
  TransactionAbortedError,
  TransactionEndedError,
  TransactionLostError,
} from './errors.js'
import type { Line } from './line.js'
import type { Scope } from './scope.js'
import { Transaction } from './transaction.js'

/** The call has certainly not taken effect, and is to be sent again. */
const AGAIN = Symbol('again')
const PLAIN: Plan = {}
const READ_ONLY: Plan = { begin: { readOnly: true }, end: 'rollback' }
const DEFAULT_MODE: TransactionMode = {}
const STALE_REFUSAL_EVERY = 10_000

/** Runs a session's calls, one at a time, each in the way that its kind of statement makes safe. */
export class Executor<Q extends Request> {
  readonly #context: Context<Q>
  readonly #session: Continuity<Q>
  readonly #committer: Committer<Q>
  /** When a read-only refusal last got another try on trust. A commit shows that the trust was well placed. */
  #staleRefusalAt = -Infinity

  constructor(context: Context<Q>, session: Continuity<Q>) {
    this.#context = context
    this.#session = session
    this.#committer = new Committer(context, session.tether, (line) => session.restore(line))
  }

  async run(call: Call<Q>): Promise<unknown> {
    const session = this.#session
    const { counters } = this.#context.telemetry
    const kind = call.request?.statement.kind ?? call.job.type
    let attempts: Attempts | undefined
    if (call.request?.statement.chains && session.transaction?.unsent) {
      return this.#context.dialect.endResult(kind === 'commit' ? 'COMMIT' : 'ROLLBACK')
    }
    for (;;) {
      if (kind === 'rollback' && (session.transaction?.lost || !session.transaction?.begun) && this.#isOffline()) {
        return this.#rolledBack(call)
      }
      let line: Line<Q> | undefined
      try {
        const refusal = call.aborted ?? session.transaction?.lost ?? session.broken
        if (refusal) throw refusal
        if (attempts?.allow(session.loss?.incident) === false) {
          throw new ReplayLimitError(attempts.retries, session.loss?.error ?? new Error('the ledger keeps failing'))
        }
        line = session.ready(call) ?? (await session.prepare(call))
      } catch (error) {
        this.#abandon(error as Error, kind === 'commit')
        throw error
      }
      const result = line && !line.lost && !call.aborted ? await this.#attempt(line, call) : AGAIN
      if (result !== AGAIN) {
        if (attempts) counters.retriesSucceeded++
        return result
      }
      if (!attempts) counters.retries++
      attempts ??= new Attempts(this.#context.settings.maxRetries)
      if (call.aborted) session.loseTransaction(call.aborted)
      session.takeStock()
    }
  }

  /** Asks the server which holds are left, after a statement that may have freed some. */
  async confirmHolds(): Promise<void> {
    const { state, tether } = this.#session
    const names = await tether.line?.run((link) => link.stillHolds([...state.holds]))
    if (names) state.confirm(names)
  }

  /** No server has the caller's transaction, so a rollback need not wait for one. */
  #isOffline(): boolean {
    const { transaction, tether } = this.#session
    return transaction !== undefined || !tether.line || !tether.restored
  }

  #abandon(error: Error, ends: boolean): void {
    const session = this.#session
    const { transaction, tether } = session
    if (!transaction) return
    session.loseTransaction(error)
    if (tether.line && tether.line.link.status !== 'idle') tether.line.drop(error)
    if (ends) session.endTransaction(false)
  }

  async #rolledBack(call: Call<Q>): Promise<unknown> {
    const session = this.#session
    const { line } = session.tether
    const lost = session.transaction?.lost
    session.endTransaction(false)
    if (line) await rollBack(line)
    this.#chainLost(call, lost)
    return this.#context.dialect.endResult('ROLLBACK')
  }

  /** AND CHAIN promises a new transaction, which a line that is gone cannot have started. */
  #chainLost({ request, options }: Call<Q>, cause: Error | undefined): void {
    if (!request?.statement.chains) return
    const session = this.#session
    session.transaction = new Transaction<Q>(options.scope, 0)
    const error = cause ?? session.loss?.error ?? new Error('no connection')
    session.loseTransaction(new TransactionLostError('a chained transaction cannot be replayed', error))
  }

  #attempt(line: Line<Q>, call: Call<Q>): unknown {
    const session = this.#session
    const { transaction } = session
    const { job } = call
    if (job.type === 'connect') return undefined
    if (job.type === 'begin') {
      session.transaction = new Transaction<Q>(call.options.scope, this.#context.settings.maxJournal, job.mode, true)
      return undefined
    }
    if (job.type !== 'statement') {
      return job.type === 'commit' && transaction ? this.#commit(line, call, transaction) : this.#rolledBack(call)
    }
    const { request } = job
    const { kind } = request.statement
    if (transaction) {
      const commits = kind === 'commit' && !request.streams
      return commits ? this.#commit(line, call, transaction) : this.#inTransaction(line, call, request, transaction)
    }
    if (request.foresee) {
      session.transaction = new Transaction<Q>(call.options.scope, this.#context.settings.maxJournal, DEFAULT_MODE)
      return request.foresee()
    }
    if (line.link.opensImplicitly && (kind === 'read' || kind === 'write') && !call.options.readOnly) {
      session.transaction = new Transaction<Q>(call.options.scope, this.#context.settings.maxJournal)
      return this.#inTransaction(line, call, request, session.transaction)
    }
    const wraps = kind === 'write' && !request.streams && !call.options.readOnly
    return wraps ? this.#write(line, call, request) : this.#alone(line, call, request)
  }

  /** A statement outside a transaction that needs no marker, or cannot have one. */
  async #alone(line: Line<Q>, call: Call<Q>, request: Q): Promise<unknown> {
    const { tether } = this.#session
    const { kind, needsPrimary } = request.statement
    // A view can hide a write, which a second try would repeat.
    const checks = call.resent && kind === 'read' && !needsPrimary
    const readOnly = checks || call.options.readOnly
    const holds = this.#asksHolds(call, request)
    const digest = kind === 'begin' ? this.#context.settings.maxJournal : undefined
    const unsafe = !readOnly && (kind === 'other' || kind === 'write')

    tether.mayCommit = unsafe
    const reply = await line.send(request, readOnly ? READ_ONLY : holds || digest ? { holds, digest } : PLAIN)
    tether.mayCommit = false
    if (unsafe) this.#committed(call)
    if (reply.type === 'lost') {
      if (unsafe) throw this.#committer.unknown('the statement cannot run in a transaction of ours', reply.error)
      if (request.streams && !reply.unheard) throw reply.error
      call.resent = true
      return AGAIN
    }
    if (reply.type === 'refused') {
      if (readOnly) await rollBack(line)
      if (reply.refusal === 'readOnly' && (await this.#demoted(line, call, reply))) return AGAIN
      if (reply.refusal === 'readOnly' && checks && !call.options.readOnly) {
        this.#committed(call)
        throw this.#committer.unknown('it looked like a read but writes', this.#session.loss?.error ?? reply.error)
      }
    }
    this.#session.note(request, reply)
    if (line.link.status !== 'idle' && !readOnly) this.#opened(call, request, reply)
    return deliver(reply, call.options.scope)
  }

  /** An autocommit write, made into a transaction so that it can carry a marker. */
  async #write(line: Line<Q>, call: Call<Q>, request: Q): Promise<unknown> {
    const marker = this.#committer.marker(line)
    const holds = this.#asksHolds(call, request)
    const storable = request.revive !== undefined && !call.unstorable && line.monitor.identity?.divertsWrites === false
    const store = marker !== undefined && storable
    let first: Done | undefined
    if (!store && !(call.options.oneTrip && !holds)) {
      const reply = await line.send(request, { begin: DEFAULT_MODE, wraps: true, holds })
      if (reply.type === 'lost') return AGAIN
      if (reply.type === 'refused' && reply.refusal === 'unwrappable') return this.#alone(line, call, request)
      if (reply.type === 'refused' || reply.unreadable || call.aborted) {
        await rollBack(line)
        return reply.type === 'refused' || !call.aborted ? this.#writeFailed(line, call, request, reply) : AGAIN
      }
      if (line.lost) return AGAIN
      first = reply
    }

    const plan: Plan = first ? { end: 'commit', marker } : { begin: DEFAULT_MODE, end: 'commit', marker, store }
    const outcome = await this.#committer.commit(line, first ? undefined : request, plan).catch((error: Error) => {
      this.#committed(call)
      throw error
    })
    if (outcome.type === 'lost') return AGAIN
    if (outcome.type === 'refused') return this.#writeFailed(line, call, request, outcome)
    this.#committed(call)
    this.#staleRefusalAt = -Infinity
    const done = first ?? (outcome.type === 'done' ? outcome : undefined)
    this.#session.note(request, done ?? { type: 'done', result: undefined })
    if (done?.unreadable) throw new ResultLostError(done.unreadable)
    if (done || outcome.type === 'done') return done?.result
    if (outcome.stored !== null && request.revive) return request.revive(outcome.stored)
    throw new ResultLostError(outcome.error)
  }

  async #writeFailed(line: Line<Q>, call: Call<Q>, request: Q, reply: Done | Refused): Promise<unknown> {
    if (reply.type === 'refused') {
      if (reply.refusal === 'unstorable') call.unstorable = true
      if (reply.refusal === 'unstorable' || reply.refusal === 'marker') return AGAIN
      if (reply.refusal === 'readOnly' && (await this.#demoted(line, call, reply))) return AGAIN
    }
    this.#session.note(request, reply)
    return deliver(reply, call.options.scope)
  }

  async #inTransaction(line: Line<Q>, call: Call<Q>, request: Q, transaction: Transaction<Q>): Promise<unknown> {
    const session = this.#session
    const { kind, mayCommit } = request.statement
    const { scope } = call.options
    if (request.streams && !transaction.begun) {
      const begun = await line.send(undefined, { begin: transaction.mode })
      if (begun.type === 'refused') line.drop(begun.error)
      if (line.lost) return AGAIN
      transaction.begun = true
    }
    session.tether.mayCommit = mayCommit === true
    const reply = await line.send(request, {
      begin: transaction.begun ? undefined : transaction.mode,
      digest: transaction.unreplayable ? undefined : this.#context.settings.maxJournal,
      holds: !transaction.managed && this.#asksHolds(call, request),
    })
    session.tether.mayCommit = false
    if (mayCommit) {
      transaction.scope?.commit()
      this.#committed(call)
    }
    if (reply.irreversible) transaction.markIrreversible()
    if (reply.type === 'lost') {
      if (!mayCommit && (!request.streams || reply.unheard)) return AGAIN
      transaction.forbidReplay('it used a cursor or a stream, which cannot be replayed')
      if (!mayCommit) throw reply.error
      const unknown = this.#committer.unknown('the statement can commit by itself', reply.error)
      session.loseTransaction(unknown)
      throw unknown
    }
    transaction.begun = !line.lost
    if (reply.type === 'refused' && reply.refusal === 'readOnly' && (await this.#demoted(line, call, reply)))
      return AGAIN

    session.note(request, reply)
    transaction.record(request, reply)
    // Running that code again would repeat this write inside a transaction that lives on.
    if (scope !== transaction.scope && kind !== 'read') scope?.commit(transaction.scope)
    if (kind === 'rollback' && reply.type === 'done') session.endTransaction(false)
    else if (line.link.status === 'idle') this.#endedUnderUs(transaction, reply, mayCommit === true)
    if (!session.transaction && line.link.status !== 'idle') this.#opened(call, request, reply)
    return deliver(reply, transaction.scope)
  }

  #endedUnderUs(transaction: Transaction<Q>, reply: Done | Refused, mayHaveCommitted: boolean): void {
    const cause = reply.type === 'refused' ? reply.error : undefined
    // If it was our BEGIN that failed, the caller still believes in the transaction.
    const neverBegan = transaction.mode && transaction.journal.length <= 1 && cause && !mayHaveCommitted
    if (!transaction.managed && !neverBegan) this.#session.endTransaction(mayHaveCommitted ? undefined : false)
    // The rest of the function must not run outside its transaction.
    else this.#session.loseTransaction(cause && !mayHaveCommitted ? cause : new TransactionEndedError(cause))
  }

  async #commit(line: Line<Q>, call: Call<Q>, transaction: Transaction<Q>): Promise<unknown> {
    const session = this.#session
    const { request } = call
    if (!transaction.begun) {
      session.endTransaction(true)
      return this.#context.dialect.endResult('COMMIT')
    }
    if (line.link.status === 'failed') return this.#commitFailed(line, call, transaction)
    const seemsToRead = !transaction.wrote && (transaction.readOnly || !transaction.unreplayable)
    const marker = seemsToRead || transaction.readOnly ? undefined : this.#committer.marker(line)
    const outcome = await this.#committer
      .commit(line, request, { end: 'commit', marker }, seemsToRead ? transaction : undefined)
      .catch((error: Error) => {
        transaction.wrote = true
        session.endTransaction(undefined)
        this.#committed(call)
        throw error
      })
    if (outcome.type === 'lost') return AGAIN
    if (outcome.type === 'refused') {
      if (outcome.refusal === 'marker' || outcome.refusal === 'readOnly') {
        line.drop(outcome.error)
        return AGAIN
      }
      session.endTransaction(false)
      return deliver(outcome, transaction.scope)
    }
    if (transaction.wrote) {
      call.options.scope?.commit()
      this.#staleRefusalAt = -Infinity
    }
    session.endTransaction(true)
    if (outcome.type === 'resolved') this.#chainLost(call, outcome.error)
    else if (request && line.link.status !== 'idle') this.#opened(call, request, outcome)
    return outcome.type === 'done' ? outcome.result : this.#context.dialect.endResult('COMMIT')
  }

  /** The server answers this COMMIT with a rollback. The plain driver says so in its result; a function must throw. */
  async #commitFailed(line: Line<Q>, call: Call<Q>, transaction: Transaction<Q>): Promise<unknown> {
    const { request } = call
    const reply = request && (await line.send(request, PLAIN))
    this.#session.endTransaction(false)
    if (!request || !reply) {
      await rollBack(line)
      throw new TransactionAbortedError(transaction.failure)
    }
    if (reply.type === 'lost') {
      this.#chainLost(call, reply.error)
      return this.#context.dialect.endResult('ROLLBACK')
    }
    if (line.link.status !== 'idle') this.#opened(call, request, reply)
    return deliver(reply, transaction.scope)
  }

  /** The caller's own statement has left a transaction open. */
  #opened(call: Call<Q>, request: Q, reply: Done | Refused): void {
    const transaction = new Transaction<Q>(call.options.scope, this.#context.settings.maxJournal)
    if (request.statement.kind !== 'begin') transaction.forbidReplay('it did not start with a plain BEGIN')
    transaction.record(request, reply)
    this.#session.transaction = transaction
  }

  /** Whether a read-only refusal came from a node that is no longer the primary. If so, its line is dropped. */
  async #demoted(line: Line<Q>, call: Call<Q>, { error, untouched }: Refused): Promise<boolean> {
    const { cluster, target } = this.#context
    const { transaction, state, tether } = this.#session
    const { statement, streams } = call.request as Q
    const deliberate =
      target !== 'primary' ||
      call.options.readOnly ||
      transaction?.readOnly ||
      (statement.kind === 'read' && !statement.needsPrimary) ||
      cluster.succession.primary?.identity.role === 'readOnly' ||
      state.settings.some(({ forbidsWrites }) => forbidsWrites)
    const mayHaveCommitted = statement.mayCommit || (statement.kind === 'other' && statement.opaque && !transaction)
    if (deliberate || streams || (mayHaveCommitted && (transaction || !untouched))) return false

    const { recoveries } = cluster.succession
    cluster.suspect(true)
    try {
      await tether.connector.within('writable', call.signal, (signal) => cluster.route('writable', signal))
    } catch (reason) {
      this.#abandon(reason as Error, false)
      throw reason
    }
    // The node is writable now. If no probe saw it otherwise, the refusal may be the caller's doing, and gets one more try.
    const cheap = state.holds.size === 0 && !transaction?.unreplayable
    const explained = cluster.succession.recoveries > recoveries
    if (!line.lost && cheap && (explained || performance.now() - this.#staleRefusalAt > STALE_REFUSAL_EVERY)) {
      if (!explained) this.#staleRefusalAt = performance.now()
      line.drop(error)
    }
    return line.lost !== undefined
  }

  #asksHolds(call: Call<Q>, { statement, streams }: Q): boolean {
    return statement.opaque === true && !call.options.brief && !streams
  }

  #committed(call: Call<Q>): void {
    call.options.scope?.commit()
    this.#context.telemetry.wroteAt = performance.now()
  }
}

function deliver(reply: Done | Refused, scope: Scope | undefined): unknown {
  if (reply.type === 'done' && !reply.unreadable) return reply.result
  if (reply.type === 'done') throw reply.unreadable
  if (reply.refusal === 'conflict' && scope) scope.setback = { error: reply.error, incident: undefined }
  throw reply.error
}
