import { OptionError } from './errors.js'
import { refuse } from './options.js'

/** Milliseconds, or a number with a unit: `'250ms'`, `'30s'`, `'5m'`, `'1h'`, `'2d'`. */
export type Duration = number | string

/** Node fires a longer timer at once. */
export const LONGEST_TIMER = 2 ** 31 - 1

const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 } as const
const EXPECTED = "milliseconds or a string such as '30s' (units: ms, s, m, h, d)"

export function parseDuration(name: string, value: unknown, min: number = 0): number {
  const match = typeof value === 'string' ? /^(\d+(?:\.\d+)?) ?(ms|s|m|h|d)$/.exec(value.trim()) : null
  const millis = match ? Number(match[1]) * UNITS[match[2] as keyof typeof UNITS] : value
  if (typeof millis !== 'number' || Number.isNaN(millis)) return refuse(name, EXPECTED, value)
  if (millis < min) throw new OptionError(name, `must be at least ${formatDuration(min)}, got ${millis}ms`)
  return millis
}

/** For a duration that one timer has to span. */
export function parseTimeout(name: string, value: unknown, min: number = 0): number {
  const millis = parseDuration(name, value, min)
  if (millis > LONGEST_TIMER) throw new OptionError(name, `must be at most 24d, got ${formatDuration(millis)}`)
  return millis
}

export function formatDuration(millis: number): string {
  if (!Number.isFinite(millis)) return String(millis)
  if (millis < 1000) return `${Math.round(millis)}ms`
  const unit = (['d', 'h', 'm'] as const).find((name) => millis >= 2 * UNITS[name]) ?? 's'
  return `${Number((millis / UNITS[unit]).toFixed(1))}${unit}`
}
