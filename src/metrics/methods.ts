import { refuse } from '../policy/options.js'

/** Refuses a look-alike, such as a plain driver's pool, now and by name, where it would break every scrape later. */
export function checkMethods(name: string, value: unknown, expected: string, methods: readonly string[]): void {
  const given = value as Record<string, unknown> | undefined
  if (methods.some((method) => typeof given?.[method] !== 'function')) refuse(name, expected, value)
}
