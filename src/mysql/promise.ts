import type { FailoverOptions } from '../engine/options.js'
import { promiseFactories } from './factories.js'
import * as self from './promise.js'
import type { PromiseConnection, PromisePool } from './types.js'

export type * from 'mysql2/promise'
export * from './common.js'
export {
  Charsets,
  CharsetToEncoding,
  clearParserCache,
  createPoolCluster,
  escape,
  escapeId,
  expand,
  format,
  raw,
  setMaxParserCache,
  TypedParameter,
  Types,
} from './common.js'
export type { ConnectionOptions, PoolOptions } from './config.js'
export * as default from './promise.js'

export type Connection = PromiseConnection
export type Pool = PromisePool

export const { createConnection, createPool } = promiseFactories()

/** This module with `failover` options built in, for an ORM that takes a driver but drops options it does not know. */
export function withFailover(failover: FailoverOptions): Omit<typeof self, 'default' | 'withFailover'> {
  const { default: _, withFailover: __, ...rest } = self
  return { ...rest, ...promiseFactories(failover) }
}
