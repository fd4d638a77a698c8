import type { Call } from './call.js'
import { type Committer, rollBack } from './committer.js'
import type { Context } from './context.js'
import type { Continuity } from './continuity.js'
import type { Demotion } from './demotion.js'
import type { Done, Plan, Refused, Request } from './dialect.js'
import { ResultLostError } from './errors.js'
import type { Line } from './line.js'
import { AGAIN, asksHolds, DEFAULT_MODE, deliver, PLAIN, READ_ONLY } from './sending.js'

const WATCHED: Plan = { begin: DEFAULT_MODE, end: 'commit', detectWrite: true }

/** Sends a statement that is outside any transaction of the caller's. */
export class Autocommit<Q extends Request> {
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

  /** A statement outside a transaction that needs no marker, or cannot have one. */
  async alone(line: Line<Q>, call: Call<Q>, request: Q): Promise<unknown> {
    const { tether } = this.#session
    const { kind, needsPrimary } = request.statement
    // A view can hide a write, which a second try would repeat.
    const checks = call.resent && kind === 'read' && !needsPrimary
    const readOnly = checks || call.options.readOnly
    const holds = asksHolds(call, request)
    const digest = kind === 'begin' ? this.#context.settings.maxJournal : undefined
    const unsafe = !readOnly && (kind === 'other' || kind === 'write')
    // So would a second run of the caller's function.
    const watches =
      call.options.scope && kind === 'read' && !needsPrimary && !request.streams && line.link.detectsWrites
    const plan = readOnly ? READ_ONLY : watches ? WATCHED : holds || digest ? { holds, digest } : PLAIN

    tether.mayCommit = unsafe
    const reply = await line.send(request, plan)
    tether.mayCommit = false
    if (unsafe || reply.irreversible || (reply.type === 'done' && reply.wrote)) this.#committer.mayHaveCommitted(call)
    if (reply.type === 'lost') {
      if (unsafe) throw this.#committer.unknown('the statement cannot run in a transaction of ours', reply.error)
      if (reply.irreversible) throw this.#committer.unknown('it changed a table that cannot roll back', reply.error)
      if (request.streams && !reply.unheard) throw reply.error
      call.resent = true
      return AGAIN
    }
    if (reply.type === 'refused') {
      if (plan.end) await rollBack(line)
      if (reply.refusal === 'readOnly' && (await this.#demotion.explains(line, call, reply))) return AGAIN
      if (reply.refusal === 'readOnly' && checks && !call.options.readOnly) {
        this.#committer.mayHaveCommitted(call)
        throw this.#committer.unknown('it looked like a read but writes', this.#session.loss?.error ?? reply.error)
      }
    }
    this.#session.note(request, reply)
    if (line.link.status !== 'idle' && !plan.end) this.#session.opened(call, request, reply)
    return deliver(reply, call.options.scope)
  }

  /** An autocommit write, made into a transaction so that it can carry a marker. */
  async write(line: Line<Q>, call: Call<Q>, request: Q): Promise<unknown> {
    const marker = this.#committer.marker(line)
    const holds = asksHolds(call, request)
    const storable = request.revive !== undefined && !call.unstorable && line.monitor.identity?.divertsWrites === false
    const store = marker !== undefined && storable
    let first: Done | undefined
    if (!store && !(call.options.oneTrip && !holds)) {
      const reply = await line.send(request, { begin: DEFAULT_MODE, wraps: true, holds })
      if (reply.type === 'lost') return AGAIN
      if (reply.type === 'refused' && reply.refusal === 'unwrappable') return this.alone(line, call, request)
      if (reply.type === 'refused' || reply.unreadable || call.aborted) {
        await rollBack(line)
        return reply.type === 'refused' || !call.aborted ? this.#writeFailed(line, call, request, reply) : AGAIN
      }
      if (line.lost) return AGAIN
      first = reply
    }

    const plan: Plan = first ? { end: 'commit', marker } : { begin: DEFAULT_MODE, end: 'commit', marker, store }
    const outcome = await this.#committer.commit(line, first ? undefined : request, plan).catch((error: Error) => {
      this.#committer.mayHaveCommitted(call)
      throw error
    })
    if (outcome.type === 'lost') return AGAIN
    if (outcome.type === 'refused') return this.#writeFailed(line, call, request, outcome)
    this.#committer.mayHaveCommitted(call)
    this.#demotion.wrote()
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
      if (reply.refusal === 'readOnly' && (await this.#demotion.explains(line, call, reply))) return AGAIN
    }
    this.#session.note(request, reply)
    return deliver(reply, call.options.scope)
  }
}
