import { parseDuration } from '../policy/duration.js'

/** Milliseconds. A bare number is refused: Patroni would mean seconds by it, and HAProxy milliseconds. */
export function durationFlag(flag: string, text: string, min: number = 1): number {
  if (!/^\d+(\.\d+)? ?(ms|s|m|h|d)$/.test(text))
    throw new Error(`${flag} must be a number with a unit, such as 30s or 500ms`)
  return parseDuration(flag, text, min)
}

export function countFlag(flag: string, text: string, min: number, max: number): number {
  if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text)
  throw new Error(`${flag} must be a whole number from ${min} to ${max}`)
}

/** A bare `/`, `?` or `#` in a password would make part of it the host, which gets dialled and printed. */
export function urlFlag(text: string): string {
  if (!/^\w+:\/\/[^/?#]*[/?#].*@/s.test(text)) return text
  throw new Error(
    'the URL is ambiguous. In a password write / as %2F, ? as %3F and # as %23; after the host write @ as %40',
  )
}
