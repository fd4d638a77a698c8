/** What a command has to say, in a form that both the terminal and the HTML page render. All strings are plain text. */
export interface Report {
  readonly title: string
  readonly sections: readonly Section[]
}

export interface Section {
  readonly heading?: string
  /** The first row is the header. */
  readonly table?: readonly (readonly string[])[]
  readonly lines?: readonly string[]
  /** Charts appear only on the page. */
  readonly bars?: readonly Bar[]
  readonly timeline?: Timeline
}

export interface Bar {
  readonly label: string
  readonly parts: readonly { readonly label: string; readonly seconds: number }[]
}

export interface Timeline {
  /** The titles of the two vertical axes. */
  readonly axes: { readonly perSecond: string; readonly latency: string }
  readonly series: readonly Series[]
  readonly marks: readonly { readonly label: string; readonly at: number }[]
}

export interface Series {
  readonly label: string
  /** `at` is in seconds, `latency` in milliseconds and null while nothing finished. */
  readonly points: readonly { readonly at: number; readonly perSecond: number; readonly latency: number | null }[]
}

/** Columns of figures are set flush right. */
export function isFigureColumn(table: NonNullable<Section['table']>, column: number): boolean {
  return column > 0 && table.slice(1).every((row) => /^([-+]?\d|-?$)/.test(row[column] ?? ''))
}

/** At most two decimals, and none that are zero. */
export function figure(value: number): string {
  return String(Number(value.toFixed(2)))
}
