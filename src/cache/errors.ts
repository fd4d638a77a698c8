import { formatDuration } from '../policy/duration.js'
import { RidethroughError } from '../policy/errors.js'
import { OverloadedError } from '../policy/limiter.js'

/** A key, tag or value that the cache cannot hold. */
export class CacheInputError extends RidethroughError {
  constructor(problem: string) {
    super('RT_CACHE_INPUT', problem)
  }
}

export class LoadTimeoutError extends RidethroughError {
  constructor(timeout: number) {
    super(
      'RT_LOAD_TIMEOUT',
      `no value within ${formatDuration(timeout)}. Nothing was cached. Raise loadTimeout if the loader needs longer.`,
    )
  }
}

/** The other process's error stays there: it may hold secrets, and Redis is no place for them. */
export class RemoteLoadError extends RidethroughError {
  constructor() {
    super('RT_REMOTE_LOAD', 'another process has just failed to load this key. It is loaded again after errorTtl.')
  }
}

export class DegradedError extends OverloadedError {
  constructor() {
    super('degraded', 'the cache is degraded, so non-core keys are not loaded')
  }
}

export class CacheClosedError extends RidethroughError {
  constructor() {
    super('RT_CACHE_CLOSED', 'the cache is closed')
  }
}

export class RedisUnavailableError extends RidethroughError {
  /** Takes only the message of an ioredis error, which also carries its command's arguments, passwords included. */
  constructor(node: string, problem: unknown) {
    super('RT_REDIS_UNAVAILABLE', `Redis at ${node}: ${describeProblem(problem)}`)
  }
}

function describeProblem(problem: unknown): string {
  if (problem instanceof AggregateError) return problem.errors.map(describeProblem).join(', ')
  // Redis quotes the arguments of a command that it does not know.
  return (problem instanceof Error ? problem.message : String(problem)).replace(/, with args beginning.*/s, '')
}
