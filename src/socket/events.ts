import type { GiveUpError, LinkError } from './errors.js'
import type { SocketState } from './state.js'

/** There is no `error` event, so no missing listener can crash the process. */
export interface SocketEvents<In, Out> {
  /** Connected, and past the handshake. */
  open: [event: OpenEvent]
  message: [message: In]
  /** An open connection ended, other than by `close()`. */
  lost: [error: LinkError]
  /** A connection or an attempt ended, and another attempt will follow. */
  retry: [event: RetryEvent]
  /** No attempt will follow. Call `reconnect()` from the listener to carry on with the queue intact. */
  giveUp: [error: GiveUpError]
  /** These messages are no longer the socket's to deliver. */
  undelivered: [report: Undelivered<Out>]
  /** `send` returned false, and there is room again. */
  drain: []
  state: [state: SocketState]
  close: []
}

export interface OpenEvent {
  readonly address: string
  /** The WebSocket subprotocol that the server chose, if any. */
  readonly protocol: string | undefined
  /** Whether this socket has been open before. */
  readonly reconnected: boolean
  /** Milliseconds since the last connection was found to be lost, or since the socket was started. */
  readonly downtime: number
}

export interface RetryEvent {
  readonly error: LinkError
  /** Which retry comes next. The first since a stable connection is 1. */
  readonly retry: number
  /** Milliseconds until it. */
  readonly delay: number
}

export interface Undelivered<Out> {
  /** Written, but not confirmed: the peer may or may not have each. In order. */
  readonly inFlight: readonly Out[]
  /** How many more were in flight before those, too long ago to be kept. */
  readonly inFlightOmitted: number
  /** Never written: the peer has none of them. In order. */
  readonly unsent: readonly Out[]
  /** The socket has closed or given up, so `send` would throw. */
  readonly final: boolean
}

/** Totals over the life of the socket. */
export interface Counters {
  opens: number
  losses: number
  failedAttempts: number
  giveUps: number
  messagesSent: number
  messagesResent: number
  messagesReceived: number
  /** Refused by a full queue. */
  messagesRefused: number
  /** Reported by `undelivered`. */
  messagesUndelivered: number
  /** Of messages, without framing, pings or handshakes. */
  bytesSent: number
  /** Of everything. */
  bytesReceived: number
  /** Milliseconds that the last answered ping took. */
  roundTrip: number | undefined
}

export interface SocketStats extends Readonly<Counters> {
  readonly state: SocketState
  /** Of the current or the latest attempt. */
  readonly address: string
  readonly reconnects: number
  readonly failuresInARow: number
  /** Waiting to be written for the first time. */
  readonly queued: number
  /** What counts against `maxQueueBytes`: queued and unacknowledged messages. */
  readonly queuedBytes: number
  readonly unacknowledged: number
  readonly inFlight: number
}

export function newCounters(): Counters {
  return {
    opens: 0,
    losses: 0,
    failedAttempts: 0,
    giveUps: 0,
    messagesSent: 0,
    messagesResent: 0,
    messagesReceived: 0,
    messagesRefused: 0,
    messagesUndelivered: 0,
    bytesSent: 0,
    bytesReceived: 0,
    roundTrip: undefined,
  }
}
