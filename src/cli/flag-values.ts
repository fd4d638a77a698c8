import { parseDuration } from '../policy/duration.js'

/** Milliseconds. A bare number is refused: Patroni would mean seconds by it, and HAProxy milliseconds. */
export function durationFlag(flag: string, text: string): number {
  if (!/^\d+(\.\d+)? ?(ms|s|m|h|d)$/.test(text))
    throw new Error(`${flag} must be a number with a unit, such as 30s or 500ms`)
  return parseDuration(flag, text, 1)
}

export function countFlag(flag: string, text: string, min: number, max: number): number {
  if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text)
  throw new Error(`${flag} must be a whole number from ${min} to ${max}`)
}
