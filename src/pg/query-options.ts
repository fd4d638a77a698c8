import type pg from 'pg'
import { Scope } from '../engine/scope.js'
import { checkKeys, checkType } from '../policy/options.js'
import type { Dispatch } from './conduit.js'

export interface QueryFailoverOptions {
  /** Send this autocommit write in one round trip, accepting `ResultLostError`. */
  readonly oneTrip?: boolean
}

/** pg's `query`, plus a form whose config has our options. */
export type QueryMethod<Plain, Options = QueryFailoverOptions> = Plain &
  // biome-ignore lint/suspicious/noExplicitAny: pg's own default for a row
  (<R extends pg.QueryResultRow = any>(
    config: pg.QueryConfig & { failover: Options },
    values?: unknown[],
  ) => Promise<pg.QueryResult<R>>)

interface QueryConfig {
  readonly submit?: unknown
  readonly query_timeout?: number
  readonly failover?: QueryFailoverOptions
}

/** Reads what we need from a call of `query`, and gives the config that pg should see. */
export function readQueryOptions(given: unknown, instructions: Dispatch): { config: unknown; dispatch: Dispatch } {
  const dispatch = 'scope' in instructions ? instructions : { ...instructions, scope: Scope.current() }
  if (typeof given !== 'object' || given === null) return { config: given, dispatch }
  const { submit, query_timeout: timeout, failover } = given as QueryConfig
  if (typeof submit === 'function') return { config: given, dispatch: { ...dispatch, streams: true } }
  if (!timeout && failover === undefined) return { config: given, dispatch }
  if (failover !== undefined) checkKeys('failover', failover, ['oneTrip'])
  checkType('failover.oneTrip', failover?.oneTrip, 'boolean')
  return {
    config: timeout ? copyConfig(given, { query_timeout: undefined }) : given,
    dispatch: { ...dispatch, timeout, oneTrip: failover?.oneTrip },
  }
}

/** Tagged templates keep these three behind getters, which a spread would miss. */
export function copyConfig(config: object, changes?: object): object {
  const { text, values, name } = config as pg.QueryConfig
  return { ...config, text, values, name, ...changes }
}
