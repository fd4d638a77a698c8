import type { Redis } from 'ioredis'
import { backoff } from '../../policy/backoff.js'
import { formatDuration } from '../../policy/duration.js'
import { RedisUnavailableError } from '../errors.js'
import type { BreakerState, NodeStats, Reporter } from '../events.js'
import type { Fleet } from '../fleet.js'
import { ALL, KEY, type Target } from '../names.js'
import type { RedisClient, Settings } from '../options.js'
import { describeNode } from './clients.js'
import { Coherence } from './coherence.js'
import type { Argument, Commands } from './commands.js'
import { type Keys, RATE_ANCHOR } from './keys.js'
import { Link } from './link.js'
import { Outbox } from './outbox.js'
import { MAX_HISTORY, SCRIPTS } from './scripts.js'
import { sweep } from './sweep.js'

const RECONNECT = backoff({ base: 50, cap: 1000, jitter: 'equal' })
/** Replies that say this node is no longer the one to talk to, or must be set up again. */
const FATAL_REPLY = /\b(READONLY|MASTERDOWN|LOADING|NOSCRIPT|NOAUTH)\b/

export interface ShardContext {
  readonly settings: Settings
  readonly keys: Keys
  readonly sender: string
  readonly clustered: boolean
  readonly fleet: Fleet
  readonly reporter: Reporter
  onMessage(shard: Shard, message: string): void
  onMissed(target: Target): void
  /** The shard that holds a key or tag now. */
  ownerOf(target: Target): Shard
  /** The map of slots may be out of date. */
  onDoubt(): void
}

/** One primary's part of the keys, through every reconnection and failover. Its breaker is open unless `commands` is set. */
export class Shard {
  readonly coherence: Coherence
  readonly outbox = new Outbox((target, token) => this.#apply(target, token))
  commands: Commands | undefined
  /** Until the first attempt to connect has ended. Calls wait for it, or every process would load for itself at start-up. */
  starting: Promise<void> | undefined
  cause: Error | undefined
  node = 'cluster'
  readonly #anchor: string
  readonly #context: ShardContext
  #template: Redis | undefined
  #link: Link | undefined
  #reported: BreakerState | undefined
  #endStart!: () => void
  #retries = 0
  #retryTimer: NodeJS.Timeout | undefined
  #errorReportedAt = -Infinity
  #historyFull = false
  /** The node's clock less `performance.now`, as of the last beat. It errs on the early side. */
  #clockOffset = -Infinity

  constructor(anchor: string, context: ShardContext) {
    this.#anchor = anchor
    this.#context = context
    this.coherence = new Coherence(context.settings.heartbeat)
    this.starting = new Promise((resolve) => {
      this.#endStart = resolve
    })
  }

  stats(): NodeStats {
    return {
      node: this.node,
      breaker: this.commands ? 'closed' : 'open',
      coherent: this.coherence.coherent,
      pendingInvalidations: this.outbox.size,
    }
  }

  /** On the node's clock, so that a command which a freeze holds up cannot promise for longer than was meant. */
  timeIn(ms: number): number {
    return Math.max(0, Math.floor(this.#clockOffset + performance.now() + ms))
  }

  /** For the health reading. */
  async call(command: string, ...args: Argument[]): Promise<unknown> {
    const reply = await this.commands?.inquire(command, ...args)
    if (reply === undefined) throw this.cause ?? new RedisUnavailableError(this.node, `${command} was not answered`)
    return reply
  }

  pointAt(client: RedisClient): void {
    const template = client as Redis
    const node = describeNode(template)
    if (this.#template && node === this.node) return
    this.#link?.fail(`replaced by ${node}`)
    clearTimeout(this.#retryTimer)
    this.#template = template
    this.node = node
    void this.#connect(template)
  }

  /** Opens the breaker. */
  suspend(problem: unknown): void {
    this.commands = undefined
    this.cause = new RedisUnavailableError(this.node, problem)
    // The cache works on without Redis, so a wrong password could go unnoticed for a long time.
    if (!this.#reported && /WRONGPASS|NOAUTH|NOPERM|certificate/.test(this.cause.message))
      process.emitWarning(this.cause)
    this.#report('open')
  }

  /** Renews trust, membership and the journal's mark. A timely answer is also what closes the breaker. */
  async beat(): Promise<boolean> {
    const link = this.#link
    const { coherence } = this
    if (!link || !coherence.joined) return false
    const { fleet } = this.#context
    const { position } = coherence.journal
    const pledge = this.#anchor === RATE_ANCHOR ? fleet.pledges.ofBeat() : 0
    const reply = await link.commands.run(
      SCRIPTS.beat,
      [this.#key('fleet'), this.#markKey(), this.#key('history'), this.#key('members')],
      [position, Date.now(), this.timeIn(pledge), coherence.formerEnd, fleet.order.givenAt, fleet.order.until],
    )
    if (reply === undefined || link !== this.#link) return false
    const [at, birth, size, formerEnd, givenAt, until] = (reply as unknown[]).map(Number) as BeatReply
    this.#clockOffset = at - performance.now()
    if (birth !== coherence.birth) this.#historyFull = false
    this.#replay(coherence.confirmed({ at, position }, birth, formerEnd))
    this.#retries = 0
    this.commands = link.commands
    this.cause = undefined
    fleet.counted(size)
    fleet.obey({ givenAt, until })
    this.#report('closed')
    void this.outbox.resend()
    return true
  }

  async close(): Promise<void> {
    const { commands } = this
    const link = this.#link
    this.#link = this.commands = undefined
    clearTimeout(this.#retryTimer)
    this.coherence.close()
    this.#finishStart()
    await commands?.run(SCRIPTS.leave, [this.#markKey(), this.#key('members')], [])
    link?.close()
  }

  async #connect(template: Redis): Promise<void> {
    const { settings, keys, sender, clustered } = this.#context
    const whileCurrent =
      <A extends unknown[]>(handler: (...args: A) => void) =>
      (...args: A): void => {
        if (link === this.#link) handler(...args)
      }
    const link: Link = new Link(template, {
      channel: keys.channel,
      sender,
      clustered,
      heartbeat: settings.heartbeat,
      leaseTtl: settings.leaseTtl,
      timeout: settings.redisTimeout,
      beat: () => void this.beat(),
      onEcho: whileCurrent((sentAt) => this.coherence.echoed(sentAt)),
      onMessage: whileCurrent((message) => this.#context.onMessage(this, message)),
      onStall: whileCurrent(() => {
        this.#context.reporter.counters.redisErrors++
        this.suspend(`no answer within ${formatDuration(settings.redisTimeout)}`)
        this.#context.onDoubt()
      }),
      onRefusal: whileCurrent((error) => this.#onRefusal(error)),
      onLost: whileCurrent((problem) => this.#onLost(problem, template)),
    })
    this.#link = link
    const { position } = this.coherence.journal
    if (!(await link.open())) return
    const reply = await link.commands.run(
      SCRIPTS.join,
      [this.#key('fleet'), this.#markKey(), this.#key('history')],
      [this.coherence.birth],
    )
    if (link !== this.#link) return
    if (reply === undefined) return link.fail('no answer on joining')
    const [emptied, mark, missed] = reply as [number, number, Target[] | null]
    this.coherence.rejoin(missed !== null)
    if (!emptied) this.#replay(this.coherence.journal.between(mark, position))
    for (const target of missed ?? []) this.#context.onMissed(target)
    this.#historyFull = false
    await this.beat()
  }

  #replay(targets: readonly Target[]): void {
    // Slots may have moved since the journal was written.
    for (const target of targets) (target[0] === ALL ? this : this.#context.ownerOf(target)).outbox.add(target)
    this.#context.reporter.counters.replayedInvalidations += targets.length
  }

  #onLost(problem: unknown, template: Redis): void {
    this.coherence.lost()
    this.#clockOffset = -Infinity
    this.#link = undefined
    this.#retryTimer = setTimeout(() => void this.#connect(template), RECONNECT.delay(++this.#retries))
    this.#context.onDoubt()
    this.suspend(problem)
  }

  #onRefusal(error: Error): void {
    const { reporter } = this.#context
    reporter.counters.redisErrors++
    if (/^(MOVED|CLUSTERDOWN)/.test(error.message)) this.#context.onDoubt()
    if (!this.commands || FATAL_REPLY.test(error.message)) {
      this.#link?.fail(error)
    } else if (performance.now() - this.#errorReportedAt >= 1000) {
      this.#errorReportedAt = performance.now()
      reporter.emit('redisError', { node: this.node, error: new RedisUnavailableError(this.node, error) })
    }
  }

  #finishStart(): void {
    this.starting = undefined
    this.#endStart()
  }

  #report(state: BreakerState): void {
    this.#finishStart()
    if (state === this.#reported) return
    this.#reported = state
    this.#context.reporter.emit('breaker', { node: this.node, state, cause: this.cause })
  }

  async #apply(target: Target, token: string): Promise<boolean> {
    if (this.starting) await this.starting
    const { commands } = this
    if (!commands) return false
    const { keys, clustered } = this.#context
    const name = target.slice(1)
    if (target[0] === ALL && !(await sweep(commands, keys, name, clustered))) return false
    if (!this.#historyFull) {
      void commands.run(SCRIPTS.record, [this.#key('history')], [target]).then((length) => {
        if (length === MAX_HISTORY) this.#historyFull = true
      })
    }
    // After a sweep only the message is left to send, and any key of this shard will carry it.
    const main = target[0] === ALL ? this.#key('none') : target[0] === KEY ? keys.value(name) : keys.tag(name)
    const lease = target[0] === KEY ? keys.lease(name) : main
    if ((await commands.run(SCRIPTS.invalidate, [main, lease], [target, token])) !== 1) return false
    this.coherence.journal.add(target)
    return true
  }

  #key(name: string): string {
    return this.#context.keys.ofShard(this.#anchor, name)
  }

  #markKey(): string {
    return this.#key(`mark:${this.#context.sender}`)
  }
}

type BeatReply = [at: number, birth: number, size: number, formerEnd: number, givenAt: number, until: number]
