import type { Done, Refused, Request, TransactionMode } from './dialect.js'
import type { Scope } from './scope.js'

export interface JournalEntry<Q extends Request> {
  readonly request: Q
  /** What the caller saw. */
  readonly outcome: string
}

/** What an entry costs beyond its text and parameters. */
const ENTRY_OVERHEAD = 300

export function outcomeOf(reply: Done | Refused): string | undefined {
  if (reply.type === 'done') return reply.digest
  return `!${(reply.error as NodeJS.ErrnoException).code}:${reply.error.message}`
}

function countSavepoints(changes: readonly unknown[]): number {
  return changes.filter((change) => typeof change === 'string').length
}

/** An open transaction as its caller sees it, with the journal that can redo it on another line. */
export class Transaction<Q extends Request> {
  /** Set when we send the BEGIN, with the first statement. Otherwise the journal's first entry opens it. */
  readonly mode: TransactionMode | undefined
  /** It belongs to `pool.transaction`, whose function can be run again. */
  readonly managed: boolean
  readonly scope: Scope | undefined
  journal: JournalEntry<Q>[] = []
  /** Why it cannot be replayed, as the end of a sentence. */
  unreplayable: string | undefined
  /** Whether the session's current line has it. */
  begun: boolean
  /** It may have written, so its commit needs a marker. */
  wrote = false
  /** It is read-only by now, so it cannot take a marker. */
  readOnly: boolean
  /** The session held nothing when it began. */
  tookEveryHold = false
  /** Part of it would survive a rollback. */
  irreversible = false
  /** The error that aborted it, while the caller carries on. */
  failure: Error | undefined
  /** It has rolled back. Until the caller ends it, every statement gets this error. */
  lost: Error | undefined
  /** Settings that last however it ends. A replay must start without them, and make each in its place. */
  readonly lasting: Q[] = []
  /** Settings that last if it commits, and between them the savepoints that can take them back. */
  readonly #changes: (Q | string)[] = []
  /** How many savepoints were open when it turned read-only. That ends with any of them. */
  #readOnlyWithin = 0
  #room: number
  #pending = true

  constructor(scope: Scope | undefined, maxJournal: number, mode?: TransactionMode, managed: boolean = false) {
    this.mode = mode
    this.managed = managed
    this.scope = scope
    this.begun = mode === undefined
    this.readOnly = mode?.readOnly === true
    this.#room = maxJournal
    scope?.open()
  }

  /** No server has heard of it yet. */
  get unsent(): boolean {
    return !this.begun && !this.lost && !this.unreplayable && this.journal.length === 0
  }

  get settings(): Q[] {
    return this.#changes.filter((change) => typeof change !== 'string')
  }

  record(request: Q, reply: Done | Refused): void {
    const { kind, opaque, writes, needsPrimary, acquires, mayCommit } = request.statement
    if (reply.type === 'done') this.#noteAccess(request)
    const mayWrite = kind === 'write' || kind === 'other' || writes || needsPrimary
    // The server stops a function from writing in a read-only transaction.
    if (mayWrite && !(this.readOnly && opaque && !mayCommit)) this.wrote = true
    if (reply.type === 'refused') this.failure ??= reply.error
    else this.#succeeded(request)

    const hold = acquires?.find(({ scope }) => scope === 'transaction')
    if (hold) this.forbidReplay(`it held ${hold.name}, which cannot be restored`)
    if (request.streams) this.forbidReplay('it used a cursor or a stream, which cannot be replayed')
    const opensIt = kind === 'begin' && this.journal.length === 0 && !this.mode
    if (mayCommit && !opensIt) this.forbidReplay('it ran a statement that can commit by itself')
    if (this.unreplayable) return
    const outcome = outcomeOf(reply)
    this.#room -= request.size + (outcome?.length ?? 0) + ENTRY_OVERHEAD
    if (outcome === undefined || this.#room < 0) this.forbidReplay('its journal was full (see failover.maxJournal)')
    else this.journal.push({ request, outcome })
  }

  markIrreversible(): void {
    this.irreversible = true
    this.forbidReplay('it changed a table that cannot roll back')
  }

  forbidReplay(why: string): void {
    this.unreplayable ??= why
    this.journal = []
  }

  /** It can no longer commit, if it has not by now. */
  settle(): void {
    if (this.#pending) this.scope?.close()
    this.#pending = false
    this.journal = []
  }

  /** A transaction that is wrongly taken for read-only would have a lost commit reported as a success. */
  #noteAccess({ statement, forbidsWrites, mayPermitWrites }: Q): void {
    if (mayPermitWrites) this.readOnly = false
    // A setting is for later transactions.
    if (!forbidsWrites || statement.kind === 'setting' || this.readOnly) return
    this.readOnly = true
    this.#readOnlyWithin = countSavepoints(this.#changes)
  }

  #succeeded(request: Q): void {
    const { setting, savepoint } = request.statement
    if (setting && !setting.survivesRollback) this.#changes.push(request)
    if (!savepoint) return
    const changes = this.#changes
    const index = savepoint.action === 'set' ? -1 : changes.lastIndexOf(savepoint.name)
    if (savepoint.action === 'set') changes.push(savepoint.name)
    else if (savepoint.action === 'rollback') this.failure = undefined
    if (index < 0) return
    if (countSavepoints(changes.slice(0, index)) < this.#readOnlyWithin) {
      this.readOnly = false
      this.#readOnlyWithin = 0
    }
    const later = changes.splice(savepoint.action === 'rollback' ? index + 1 : index)
    if (savepoint.action === 'release') changes.push(...later.filter((change) => typeof change !== 'string'))
  }
}
