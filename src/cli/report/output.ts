import { accessSync, constants, statSync, writeFileSync } from 'node:fs'
import { dirname } from 'node:path'
import type { Report } from './report.js'
import { toText } from './text.js'

export const OUTPUT_FLAGS = { json: { type: 'boolean' }, html: { type: 'string' } } as const

/** Called before a long run, so that its results are not lost to a mistyped path. */
export function checkHtmlPath(path: string | undefined): void {
  if (path === undefined) return
  try {
    const existing = statSync(path, { throwIfNoEntry: false })
    if (path === '' || existing?.isDirectory()) throw new Error('give the path of a file')
    accessSync(existing ? path : dirname(path), constants.W_OK)
  } catch (error) {
    throw new Error(`--html cannot be written: ${(error as Error).message}`)
  }
}

export async function writeHtml(path: string, report: Report): Promise<void> {
  const { toHtml } = await import('./html.js')
  writeFileSync(path, toHtml(report))
  console.error(`Wrote ${path}`)
}

/** Prints `data` for `--json` and the report otherwise, and writes the page for `--html`. */
export async function output(flags: { json?: boolean; html?: string }, data: unknown, report: Report): Promise<void> {
  console.log(flags.json ? JSON.stringify(data, null, 2) : toText(report))
  if (flags.html !== undefined) await writeHtml(flags.html, report)
}
