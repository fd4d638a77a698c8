import { domainToASCII } from 'node:url'
import { OptionError } from '../policy/errors.js'
import { refuse } from '../policy/options.js'

/** `label` is the only part that may be shown: credentials, paths and queries of URLs often hold secrets. */
export type Address = StreamAddress | WebSocketAddress

export type StreamAddress =
  | { readonly scheme: 'tcp' | 'tls'; readonly label: string; readonly host: string; readonly port: number }
  | { readonly scheme: 'unix'; readonly label: string; readonly path: string }

export interface WebSocketAddress {
  readonly scheme: 'ws' | 'wss'
  readonly label: string
  readonly url: string
}

const FORMS = 'tcp://host:port, tls://host:port, unix:///path, ws://host/path or wss://host/path'

export function isWebSocket(address: Address): address is WebSocketAddress {
  return 'url' in address
}

export function parseAddresses(value: unknown): readonly Address[] {
  if (!Array.isArray(value)) return [parseAddress('address', value)]
  if (value.length === 0) throw new OptionError('address', 'must hold at least one address')
  const addresses = Array.from(value, (text, index) => parseAddress(`address[${index}]`, text))
  if (addresses.some(isWebSocket) && !addresses.every(isWebSocket)) {
    throw new OptionError('address', 'must not mix WebSocket and stream addresses: their messages differ')
  }
  return addresses
}

function parseAddress(name: string, value: unknown): Address {
  const text = value instanceof URL ? value.href : value
  if (typeof text !== 'string') return refuse(name, 'a string', value)
  // Taken as written: a file name is not percent-encoded.
  const path = /^unix:(?:\/\/)?(?!\/\/$)(.+)$/s.exec(text)?.[1]
  if (path) return { scheme: 'unix', label: `unix://${path}`, path }

  if (text.includes(',') && /,\s*(tcp|tls|wss?):\/\//.test(text)) {
    throw new OptionError(name, 'must be one address. Give several as an array')
  }
  const url = URL.canParse(text) ? new URL(text) : undefined
  const scheme = url?.protocol.slice(0, -1)
  if (!url?.hostname || (scheme !== 'tcp' && scheme !== 'tls' && scheme !== 'ws' && scheme !== 'wss')) {
    throw new OptionError(name, `must look like ${FORMS}`)
  }
  const label = `${scheme}://${url.host}`
  if (url.hash) throw new OptionError(name, 'must not have a #fragment')
  if (scheme === 'ws' || scheme === 'wss') return { scheme, label, url: url.href }

  if (!Number(url.port)) throw new OptionError(name, 'must have a port from 1 to 65535')
  if (url.username || url.password || url.search || url.pathname.length > 1) {
    throw new OptionError(name, `must be only ${scheme}://host:port. Log in with the handshake option`)
  }
  // URL only does this for the schemes that it knows.
  const host = domainToASCII(url.hostname).replace(/^\[|\]$/g, '')
  if (!host) throw new OptionError(name, 'must have a valid host name')
  return { scheme, label, host, port: Number(url.port) }
}
