import type { Call } from './call.js'
import { type Committer, rollBack } from './committer.js'
import type { Context } from './context.js'
import type { Continuity } from './continuity.js'
import type { Demotion } from './demotion.js'
import type { Done, Refused, Request } from './dialect.js'
import { TransactionAbortedError, TransactionEndedError, TransactionLostError } from './errors.js'
import type { Line } from './line.js'
import { AGAIN, asksHolds, deliver, PLAIN } from './sending.js'
import { Transaction } from './transaction.js'

/** Sends the statements of the caller's open transaction, and its end. */
export class InTransaction<Q extends Request> {
  readonly #context: Context<Q>
  readonly #session: Continuity<Q>
  readonly #committer: Committer<Q>
  readonly #demotion: Demotion<Q>

  constructor(context: Context<Q>, session: Continuity<Q>, committer: Committer<Q>, demotion: Demotion<Q>) {
    this.#context = context
    this.#session = session
    this.#committer = committer
    this.#demotion = demotion
  }

  async send(line: Line<Q>, call: Call<Q>, request: Q, transaction: Transaction<Q>): Promise<unknown> {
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
      holds: !transaction.managed && asksHolds(call, request),
    })
    session.tether.mayCommit = false
    if (mayCommit) {
      transaction.scope?.commit()
      this.#committer.mayHaveCommitted(call)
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
    if (reply.type === 'refused' && reply.refusal === 'readOnly' && (await this.#demotion.explains(line, call, reply)))
      return AGAIN

    session.note(request, reply)
    transaction.record(request, reply)
    // Running that code again would repeat this write inside a transaction that lives on.
    if (scope !== transaction.scope && kind !== 'read') scope?.commit(transaction.scope)
    if (kind === 'rollback' && reply.type === 'done') session.endTransaction(false)
    else if (line.link.status === 'idle') this.#endedUnderUs(transaction, reply, mayCommit === true)
    if (!session.transaction && line.link.status !== 'idle') session.opened(call, request, reply)
    return deliver(reply, transaction.scope)
  }

  async commit(line: Line<Q>, call: Call<Q>, transaction: Transaction<Q>): Promise<unknown> {
    const session = this.#session
    const { request } = call
    if (!transaction.begun) {
      session.endTransaction(true)
      return this.#context.dialect.endResult('COMMIT')
    }
    if (line.link.status === 'failed') return this.#commitFailed(line, call, transaction)
    const seemsToRead = !transaction.wrote && (transaction.readOnly || !transaction.unreplayable)
    const marker = seemsToRead || transaction.readOnly ? undefined : this.#committer.marker(line)
    // A view can hide a write, which a second run of the code around this transaction would repeat.
    const mayRunAgain = transaction.managed ? transaction.scope?.parent : transaction.scope
    const detectWrite = mayRunAgain && seemsToRead && !transaction.readOnly && line.link.detectsWrites
    const outcome = await this.#committer
      .commit(line, request, { end: 'commit', marker, detectWrite }, seemsToRead ? transaction : undefined)
      .catch((error: Error) => {
        transaction.wrote = true
        session.endTransaction(undefined)
        this.#committer.mayHaveCommitted(call)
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
    if (outcome.type === 'done' && outcome.wrote) transaction.wrote = true
    if (transaction.wrote) {
      call.options.scope?.commit()
      this.#demotion.wrote()
    }
    session.endTransaction(true)
    if (outcome.type === 'resolved') this.#chainLost(call, outcome.error)
    else if (request && line.link.status !== 'idle') this.#session.opened(call, request, outcome)
    return outcome.type === 'done' ? outcome.result : this.#context.dialect.endResult('COMMIT')
  }

  async rollBack(call: Call<Q>): Promise<unknown> {
    const session = this.#session
    const { line } = session.tether
    const lost = session.transaction?.lost
    session.endTransaction(false)
    if (line) await rollBack(line)
    this.#chainLost(call, lost)
    return this.#context.dialect.endResult('ROLLBACK')
  }

  #endedUnderUs(transaction: Transaction<Q>, reply: Done | Refused, mayHaveCommitted: boolean): void {
    const cause = reply.type === 'refused' ? reply.error : undefined
    // If it was our BEGIN that failed, the caller still believes in the transaction.
    const neverBegan = transaction.mode && transaction.journal.length <= 1 && cause && !mayHaveCommitted
    if (!transaction.managed && !neverBegan) this.#session.endTransaction(mayHaveCommitted ? undefined : false)
    // The rest of the function must not run outside its transaction.
    else this.#session.loseTransaction(cause && !mayHaveCommitted ? cause : new TransactionEndedError(cause))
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
    if (line.link.status !== 'idle') this.#session.opened(call, request, reply)
    return deliver(reply, transaction.scope)
  }

  /** AND CHAIN promises a new transaction, which a line that is gone cannot have started. */
  #chainLost({ request, options }: Call<Q>, cause: Error | undefined): void {
    if (!request?.statement.chains) return
    const session = this.#session
    session.transaction = new Transaction<Q>(options.scope, 0)
    const error = cause ?? session.loss?.error ?? new Error('no connection')
    session.loseTransaction(new TransactionLostError('a chained transaction cannot be replayed', error))
  }
}
