import type { CircuitState } from '../policy/circuit-breaker.js'
import type { SocketStats } from '../socket/events.js'
import { type Family, oneOf, rowsOf } from './instrument.js'

export interface WatchedSocket {
  stats(): SocketStats
}

export interface WatchedBreaker {
  readonly state: CircuitState
}

const { counter, level, gauge } = rowsOf<SocketStats>()

export const SOCKETS: Family<WatchedSocket, SocketStats> = {
  nameLabel: 'socket.name',
  reader: (socket) => () => socket.stats(),
  observed: [
    level(
      'ridethrough.socket.state',
      '{socket}',
      'The state of the socket',
      ({ state }) => oneOf(['connecting', 'handshaking', 'open', 'waiting', 'gave-up', 'closing', 'closed'], state),
      'state',
    ),
    counter('ridethrough.socket.reconnects', '{connection}', 'Opens after the first', (socket) => socket.reconnects),
    counter('ridethrough.socket.losses', '{connection}', 'Open connections that ended', (socket) => socket.losses),
    counter('ridethrough.socket.failed_attempts', '{attempt}', 'Failed attempts', (socket) => socket.failedAttempts),
    counter(
      'ridethrough.socket.messages',
      '{message}',
      'Messages, by what became of them',
      (socket) => ({
        sent: socket.messagesSent,
        resent: socket.messagesResent,
        received: socket.messagesReceived,
        refused: socket.messagesRefused,
        undelivered: socket.messagesUndelivered,
      }),
      'outcome',
    ),
    level('ridethrough.socket.queue', 'By', 'Queued and unacknowledged messages', (socket) => socket.queuedBytes),
    gauge('ridethrough.socket.round_trip', 's', 'The last answered ping', ({ roundTrip }) =>
      roundTrip === undefined ? undefined : roundTrip / 1000,
    ),
  ],
  timed: [],
}

export const BREAKERS: Family<WatchedBreaker, CircuitState> = {
  nameLabel: 'breaker.name',
  reader: (breaker) => () => breaker.state,
  observed: [
    rowsOf<CircuitState>().level(
      'ridethrough.breaker.state',
      '{breaker}',
      'The state of the circuit',
      (state) => oneOf(['closed', 'open', 'half-open'], state),
      'state',
    ),
  ],
  timed: [],
}
