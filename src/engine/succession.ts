import { type AwakeTimer, awakeTimeout } from '../policy/awake-timer.js'
import type { Request } from './dialect.js'
import { answering, continues } from './election.js'
import type { Route } from './line.js'
import type { Monitor } from './monitor.js'

/** `checking`: something broke, and no probe has answered since. `down`: a probe or the heartbeat said so. */
export type ClusterState =
  | { readonly type: 'up' }
  | { readonly type: 'checking' }
  | { readonly type: 'down'; readonly deadline: AwakeTimer; overdue: boolean; crashed: boolean }

export type Change<Q extends Request> =
  | {
      readonly type: 'moved'
      readonly from: Route<Q>
      readonly to: Route<Q>
      readonly duration: number
      readonly diverged: boolean
    }
  | { readonly type: 'recovered' }
  | { readonly type: 'rival'; readonly primary: Route<Q>; readonly rival: Route<Q> }

/** Decides from the monitors' reports which node is the primary. */
export class Succession<Q extends Request> {
  state: ClusterState = { type: 'checking' }
  /** The last choice, even while it is down. */
  primary: Route<Q> | undefined
  /** Counts moves to a primary with another history. */
  era = 0
  /** Counts the times that the primary was replaced or restarted. */
  crashes = 0
  /** Counts the outages that ended with the same primary. */
  recoveries = 0
  readonly #monitors: readonly Monitor<Q>[]
  readonly #deadline: number
  readonly #onOverdue: () => void
  /** Writable servers, each with when it was first seen; `Infinity` once the primary has answered since. */
  readonly #challengers = new Map<string, number>()
  #suspectedAt = 0
  #chosenAt = 0
  #troubleSince: number | undefined

  constructor(monitors: readonly Monitor<Q>[], deadline: number, onOverdue: () => void) {
    this.#monitors = monitors
    this.#deadline = deadline
    this.#onOverdue = onOverdue
  }

  /** The outage has outlasted the deadline: the circuit is open. */
  get overdue(): boolean {
    return this.state.type === 'down' && this.state.overdue
  }

  suspect(): void {
    this.#suspectedAt = performance.now()
    if (this.state.type === 'up') this.state = { type: 'checking' }
  }

  rest(): void {
    this.#become({ type: 'checking' })
    this.#troubleSince = undefined
  }

  /** The one transition function. `first` is the choice to make if no writable node has been seen yet. */
  review(first: Route<Q> | undefined): Change<Q>[] {
    const { primary } = this
    if (primary?.identity.role !== 'primary') {
      if (first) this.#choose(first)
      else if (this.#monitors.every((monitor) => monitor.report || monitor.pulse === 'dead')) this.#goDown()
      else if (this.state.type === 'up' && !primary?.monitor.report) this.state = { type: 'checking' }
      return first?.identity.role === 'primary' ? this.review(undefined) : []
    }

    const { report, identity, pulse } = primary.monitor
    const serves = identity?.server === primary.identity.server && identity.role === 'primary'
    // A server that is out of connections, or no longer takes our password, is still there.
    const present = serves || !report || (report.type === 'failed' && ['busy', 'fatal'].includes(report.fault))
    const gone = !present || pulse === 'dead'
    const confirmed = serves && pulse === 'answering' && (report?.askedAt ?? 0) >= this.#suspectedAt
    if (confirmed) this.#troubleSince = undefined
    else this.#troubleSince ??= performance.now()

    const others = answering(this.#monitors, 'primary').filter(
      (other) => (other.monitor !== primary.monitor || !serves) && this.#askedAt(other) >= this.#chosenAt,
    )
    const heir = others.find((other) => this.#mayInherit(primary, other, gone))
    if (heir) return [this.#move(primary, heir)]

    const changes = serves && pulse === 'answering' ? this.#findRivals(primary, others) : []
    if (confirmed) {
      if (this.state.type === 'down') {
        this.recoveries++
        changes.push({ type: 'recovered' })
      }
      this.#become({ type: 'up' })
    } else if (gone) {
      const down = this.#goDown()
      if (!down.crashed && report?.type === 'failed' && report.fault === 'down') {
        down.crashed = true
        this.crashes++
      }
    }
    return changes
  }

  #askedAt({ monitor }: Route<Q>): number {
    return monitor.report?.askedAt ?? 0
  }

  #mayInherit(primary: Route<Q>, other: Route<Q>, gone: boolean): boolean {
    // Its standby has been promoted and will never confirm a commit, so waiting would be for ever.
    const overtaken = (other.identity.timeline ?? 0) > (primary.identity.timeline ?? Infinity)
    if (primary.monitor.stuck && overtaken && continues(primary.identity, other.identity)) return true
    // An answer from before the trouble began may be from a node that has since died too.
    if (other.monitor !== primary.monitor && this.#askedAt(other) < (this.#troubleSince ?? Infinity)) return false
    if (!continues(primary.identity, other.identity)) return this.overdue
    // Good news beats timeouts, unless this node was already writable while the primary was well.
    const isRival = this.#challengers.get(other.identity.server) === Infinity
    return gone || (primary.monitor.pulse === 'quiet' && !isRival)
  }

  #findRivals(primary: Route<Q>, others: readonly Route<Q>[]): Change<Q>[] {
    const changes: Change<Q>[] = []
    for (const server of this.#challengers.keys()) {
      if (!this.#monitors.some(({ identity }) => identity?.server === server && identity.role === 'primary')) {
        this.#challengers.delete(server)
      }
    }
    for (const rival of others) {
      const { server } = rival.identity
      const seenAt = this.#challengers.get(server)
      if (server === primary.identity.server || seenAt === Infinity) continue
      if (seenAt === undefined) this.#challengers.set(server, performance.now())
      if (this.#askedAt(primary) >= (seenAt ?? Infinity)) {
        this.#challengers.set(server, Infinity)
        changes.push({ type: 'rival', primary, rival })
      } else primary.monitor.probe()
    }
    return changes
  }

  #move(from: Route<Q>, to: Route<Q>): Change<Q> {
    const diverged = !continues(from.identity, to.identity)
    const duration = Math.round(performance.now() - (this.#troubleSince ?? performance.now()))
    if (diverged) this.era++
    if (this.state.type !== 'down' || !this.state.crashed) this.crashes++
    this.#choose(to)
    return { type: 'moved', from, to, duration, diverged }
  }

  #choose(route: Route<Q>): void {
    this.primary = route
    this.#chosenAt = this.#askedAt(route)
    this.#suspectedAt = 0
    this.#troubleSince = undefined
    this.#challengers.clear()
    this.#become({ type: 'up' })
  }

  #goDown(): ClusterState & { type: 'down' } {
    if (this.state.type === 'down') return this.state
    const deadline = awakeTimeout(this.#deadline, () => {
      down.overdue = true
      this.#onOverdue()
    })
    const down = { type: 'down' as const, deadline, overdue: false, crashed: false }
    this.state = down
    return down
  }

  #become(state: ClusterState): void {
    if (this.state.type === 'down') this.state.deadline.cancel()
    this.state = state
  }
}
