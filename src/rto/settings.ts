import { checkKeys, checkNumber, refuse } from '../policy/options.js'
import type { CheckSetting } from './haproxy-checks.js'
import { HAPROXY_SETTINGS, PATRONI_SETTINGS, SETTING_NAMES, type SettingName, type Settings } from './profiles.js'
import { ConfigError, type Reading, type Readings, type Value } from './reading.js'

const PATRONI_DEFAULTS = { ttl: 30, loop_wait: 10, retry_timeout: 10, primary_start_timeout: 300 } as const
const HAPROXY_DEFAULTS = { inter: 2, rise: 2, fall: 3 } as const
export const PATRONI_MINIMUMS = { ttl: 20, loop_wait: 1, retry_timeout: 3 } as const
/** A day. Far above any real setting, and low enough to keep the arithmetic exact. */
const LARGEST = 86_400

export const INTERVALS: readonly SettingName[] = ['inter', 'fastinter', 'downinter']

export function flagFor(name: SettingName): string {
  return `--${name.replaceAll('_', '-')}`
}

/** What HAProxy uses for a setting that the file leaves out. */
export function haproxyFallback(name: CheckSetting, inter: Reading | undefined): Reading {
  if (name !== 'fastinter' && name !== 'downinter')
    return { value: HAPROXY_DEFAULTS[name], source: "HAProxy's default" }
  const followed = inter ?? haproxyFallback('inter', undefined)
  return 'problem' in followed ? followed : { value: followed.value, source: 'follows inter' }
}

/** Checks settings that a caller gave directly. */
export function readGiven(given: Partial<Settings>): Readings {
  checkKeys('settings', given, SETTING_NAMES)
  const readings: Readings = {}
  for (const name of SETTING_NAMES.filter((setting) => given[setting] !== undefined)) {
    const least = INTERVALS.includes(name) ? 0.001 : Number(name === 'rise' || name === 'fall')
    const value = checkNumber(`settings.${name}`, given[name], least, LARGEST)
    if (!INTERVALS.includes(name) && !Number.isInteger(value)) refuse(`settings.${name}`, 'a whole number', value)
    readings[name] = { value, source: 'given directly' }
  }
  return readings
}

type Values = Record<SettingName, Value>

/** Patroni 3.2 and later change timings that break their rules, and say so only in the log. */
function adjust(values: Values, notes: string[]): void {
  const change = (name: SettingName, value: number, why: string): void => {
    const { value: written, source } = values[name]
    if (written === value) return
    notes.push(`Patroni 3.2 and later change ${name} from ${written} (${source}) to ${value}, because ${why}.`)
    values[name] = { value, source: `changed by Patroni from ${written} (${source})` }
  }
  for (const [name, least] of Object.entries(PATRONI_MINIMUMS) as [SettingName, number][]) {
    if (values[name].value < least) change(name, least, 'that is its minimum')
  }
  const room = values.ttl.value - 2 * values.retry_timeout.value
  if (values.loop_wait.value <= room) return
  const why = 'loop_wait + 2 × retry_timeout must not exceed ttl'
  change('loop_wait', Math.max(room, 1), why)
  if (room < 1) change('retry_timeout', Math.floor((values.ttl.value - 1) / 2), why)
}

export interface Effective {
  readonly settings: Settings
  readonly sources: Readonly<Record<SettingName, string>>
  /** The settings whose written value Patroni replaces. */
  readonly adjusted: readonly SettingName[]
  readonly notes: readonly string[]
}

/** Fills in defaults and applies Patroni's corrections: the values that the cluster really runs with. */
export function effectiveSettings(readings: Readings): Effective {
  const values = {} as Values
  const take = (name: SettingName, reading: Reading): void => {
    if ('problem' in reading) throw new ConfigError(`${reading.problem}, or pass ${flagFor(name)}.`)
    if (reading.value > LARGEST) throw new ConfigError(`${reading.source}: ${name} must be at most ${LARGEST}`)
    values[name] = reading
  }
  for (const name of PATRONI_SETTINGS) {
    take(name, readings[name] ?? { value: PATRONI_DEFAULTS[name], source: "Patroni's default" })
  }
  for (const name of HAPROXY_SETTINGS) take(name, readings[name] ?? haproxyFallback(name, readings.inter))
  const notes: string[] = []
  const written = { ...values }
  adjust(values, notes)
  const adjusted = SETTING_NAMES.filter((name) => values[name] !== written[name])
  const column = <K extends keyof Value>(key: K): Record<SettingName, Value[K]> =>
    Object.fromEntries(SETTING_NAMES.map((name) => [name, values[name][key]])) as Record<SettingName, Value[K]>
  return { settings: column('value'), sources: column('source'), adjusted, notes }
}
