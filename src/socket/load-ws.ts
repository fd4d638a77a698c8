import { createRequire } from 'node:module'
import { OptionError } from '../policy/errors.js'

/** Loaded on first use, because it is an optional peer. No public declaration may import this file, or its types. */
export function loadWs(): typeof import('ws').WebSocket {
  try {
    return createRequire(import.meta.url)('ws')
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'MODULE_NOT_FOUND') throw error
    throw new OptionError('address', 'is a WebSocket, which needs the ws package: npm install ws')
  }
}
