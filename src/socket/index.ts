import type { Codec } from './decoders.js'
import type { LengthFraming, LineFraming } from './framing.js'
import type { SocketOptions } from './options.js'
import { parseSettings } from './settings.js'
import { ReconnectingSocket } from './socket.js'

export { OptionError, RidethroughError } from '../policy/errors.js'
export type { Codec } from './decoders.js'
export {
  BadMessageError,
  GiveUpError,
  LinkError,
  type LinkFailure,
  SendQueueFullError,
  SocketClosedError,
} from './errors.js'
export type { OpenEvent, RetryEvent, SocketEvents, SocketStats, Undelivered } from './events.js'
export type { LengthFraming, LineFraming } from './framing.js'
export type * from './options.js'
export type { SocketState } from './state.js'
export type { ReconnectingSocket }

/** One address, or several to take turns with. */
export type Addresses = string | URL | readonly (string | URL)[]

type Data = string | Uint8Array

/** Returns at once, and connects in the background. */
export function connect(
  address: Addresses,
  options: SocketOptions<string, Data> & { readonly framing: LineFraming },
): ReconnectingSocket<string, Data>
export function connect(
  address: Addresses,
  options: SocketOptions<Buffer, Data> & { readonly framing: 'raw' | LengthFraming },
): ReconnectingSocket<Buffer, Data>
export function connect<In, Out>(
  address: Addresses,
  options: SocketOptions<In, Out> & { readonly framing: Codec<In, Out> },
): ReconnectingSocket<In, Out>
export function connect(address: Addresses, options?: SocketOptions): ReconnectingSocket
export function connect(address: Addresses, options: object = {}): unknown {
  return new ReconnectingSocket(parseSettings(address, options))
}
