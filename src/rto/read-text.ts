import { createReadStream } from 'node:fs'
import { unescape as decodePercent } from 'node:querystring'
import { ConfigError, type TextFile } from './reading.js'

const MAX_BYTES = 4 * 1024 * 1024
const FETCH_TIMEOUT = 5000

async function collect(name: string, open: () => Promise<AsyncIterable<Uint8Array>>): Promise<TextFile> {
  const chunks: Uint8Array[] = []
  let size = 0
  try {
    for await (const chunk of await open()) {
      size += chunk.length
      if (size > MAX_BYTES) throw new Error('it is larger than 4 MB')
      chunks.push(chunk)
    }
  } catch (error) {
    const { message } = ((error as Error).cause ?? error) as Error
    throw new ConfigError(`cannot read ${name}: ${message || (error as Error).message}`, { cause: error })
  }
  const text = new TextDecoder().decode(Buffer.concat(chunks))
  if (text.includes('\0')) throw new ConfigError(`${name} is not UTF-8 text. Save it as UTF-8.`)
  if (text.trim() === '') throw new ConfigError(`${name} is empty`)
  return { name, text: text.replace(/\r\n?/g, '\n') }
}

/** `-` is standard input. */
export function readFile(path: string): Promise<TextFile> {
  return path === '-' ? collect('stdin', async () => process.stdin) : collect(path, async () => createReadStream(path))
}

/** Fetches `/config` from Patroni's REST API, given its root or any of its usual pages. */
export async function fetchPatroniConfig(address: string): Promise<TextFile> {
  if (!/^https?:/i.test(address) || !URL.canParse(address)) {
    throw new ConfigError("the URL of Patroni's REST API must look like http://db1:8008")
  }
  const url = new URL(address)
  const login = decodePercent(`${url.username}:${url.password}`)
  const headers = url.username ? { authorization: `Basic ${Buffer.from(login).toString('base64')}` } : undefined
  url.username = url.password = ''
  url.pathname = url.pathname.replace(/(\/(config|patroni|cluster|health|primary|leader))?\/*$/, '/config')
  return collect(url.origin + url.pathname, async () => {
    const response = await fetch(url, { headers, redirect: 'manual', signal: AbortSignal.timeout(FETCH_TIMEOUT) })
    if (response.ok && response.body) return response.body
    await response.body?.cancel()
    throw new Error(`it answered ${response.status}`)
  })
}
