import { type Duration, parseTimeout } from './duration.js'
import { OptionError } from './errors.js'
import { checkChoice, checkKeys, checkNumber, checkType } from './options.js'

export type Jitter = 'full' | 'equal' | 'additive' | 'none'

export interface BackoffOptions {
  /** The first wait, before jitter. Default 100 ms, or `cap` if that is lower. */
  readonly base?: Duration
  /** What each further wait is multiplied by. Default 2. */
  readonly factor?: number
  /** The longest wait, before jitter. Default 30 s, or `base` if that is higher. */
  readonly cap?: Duration
  /** For a wait of w: `full` (default) draws from 0 to w, `equal` from w/2 to w, `additive` from w to w + `spread`. */
  readonly jitter?: Jitter
  /** The most that `additive` jitter adds. Default `base`. */
  readonly spread?: Duration
  /** Make the first retry at once, and wait `base` before the second. Default false. */
  readonly immediateFirst?: boolean
  /** Returns a number from 0 up to 1. Default `Math.random`. */
  readonly random?: () => number
}

export interface Backoff {
  /** Milliseconds to wait before a retry. The first retry is 1. */
  delay(retry: number): number
}

const KEYS = ['base', 'factor', 'cap', 'jitter', 'spread', 'immediateFirst', 'random']

export function backoff(options: BackoffOptions = {}): Backoff {
  checkKeys('backoff', options, KEYS)
  checkType('backoff.immediateFirst', options.immediateFirst, 'boolean')
  checkType('backoff.random', options.random, 'function')
  const givenCap = options.cap === undefined ? undefined : parseTimeout('backoff.cap', options.cap)
  const base = parseTimeout('backoff.base', options.base ?? Math.min(100, givenCap ?? Infinity))
  const cap = givenCap ?? Math.max(base, 30_000)
  if (cap < base) throw new OptionError('backoff.cap', `must be at least base (${base}ms), got ${cap}ms`)
  const factor = checkNumber('backoff.factor', options.factor ?? 2, 1)
  const jitter = checkChoice('backoff.jitter', options.jitter ?? 'full', ['full', 'equal', 'additive', 'none'])
  const spread = parseTimeout('backoff.spread', options.spread ?? base)
  const { immediateFirst = false, random = () => Math.random() } = options

  return Object.freeze({
    delay(retry: number): number {
      const step = immediateFirst ? retry - 1 : retry
      if (step < 1) return 0
      // The power overflows after many retries, and 0 × Infinity is NaN.
      const wait = base === 0 ? 0 : Math.min(cap, base * factor ** (step - 1))
      switch (jitter) {
        case 'full':
          return wait * random()
        case 'equal':
          return (wait / 2) * (1 + random())
        case 'additive':
          return wait + spread * random()
        case 'none':
          return wait
      }
    },
  })
}

/** For an option that takes either a ready `Backoff` or settings, which then override `defaults`. */
export function toBackoff(value: Backoff | BackoffOptions = {}, defaults: BackoffOptions = {}): Backoff {
  if (typeof (value as Backoff | null)?.delay === 'function') return value as Backoff
  checkKeys('backoff', value, KEYS)
  const given = Object.entries(value).filter(([, setting]) => setting !== undefined)
  return backoff({ ...defaults, ...Object.fromEntries(given) })
}
