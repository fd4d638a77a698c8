import { RidethroughError } from '../policy/errors.js'
import type { SettingName } from './profiles.js'

/** A file or URL cannot be read, or does not settle a value. The message names the file, line and key. */
export class ConfigError extends RidethroughError {
  constructor(message: string, options?: ErrorOptions) {
    super('RT_BAD_CONFIG', message, options)
  }
}

export interface Value {
  readonly value: number
  /** Where it came from, such as `patroni.yml:12`. */
  readonly source: string
}

/** A problem is raised only if its value is needed, so that a flag can stand in for a templated value. */
export type Reading = Value | { readonly problem: string }
export type Readings = { [Name in SettingName]?: Reading }

export interface Findings {
  readonly readings: Readings
  readonly notes: readonly string[]
}

export interface TextFile {
  readonly name: string
  readonly text: string
}

/** Text from a file, short and with control characters escaped, for a message. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text)
}

/** Runs `read`, and keeps a ConfigError for later instead of throwing it. */
export function attempt<T>(read: () => T): T | { readonly problem: string } {
  try {
    return read()
  } catch (error) {
    if (error instanceof ConfigError) return { problem: error.message }
    throw error
  }
}
