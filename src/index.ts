export { type Backoff, type BackoffOptions, backoff, type Jitter } from './policy/backoff.js'
export {
  CircuitBreaker,
  type CircuitBreakerOptions,
  CircuitOpenError,
  type CircuitState,
} from './policy/circuit-breaker.js'
export type { Duration } from './policy/duration.js'
export { OptionError, RidethroughError } from './policy/errors.js'
export { Heartbeat, type HeartbeatOptions } from './policy/heartbeat.js'
export { Limiter, type LimiterOptions, OverloadedError, type OverloadReason } from './policy/limiter.js'
export { type Attempt, type RetryEvent, type RetryOptions, RetryPolicy, retry } from './policy/retry.js'
export { RetryBudget, type RetryBudgetOptions } from './policy/retry-budget.js'
