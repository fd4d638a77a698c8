/** In OpenTelemetry's notation. Braces name what is counted. */
export type Unit = 's' | 'By' | '1' | `{${string}}`

interface Described {
  readonly name: string
  readonly unit: Unit
  readonly help: string
}

/** Read from its source's statistics at each scrape, so it costs nothing in between. */
export interface Observed<Stats> extends Described {
  /** A `level` can be summed across processes; a `gauge` cannot. */
  readonly kind: 'counter' | 'level' | 'gauge'
  /** The label whose values are the keys of what `read` returns. */
  readonly by?: string
  /** Undefined leaves the series out. */
  read(stats: Stats): number | undefined | Readonly<Record<string, number>>
}

/** A histogram of seconds, fed by an event of its source. */
export interface Timed<Source> extends Described {
  readonly buckets: readonly number[]
  /** Returns what stops it. */
  listen(source: Source, record: (seconds: number) => void): () => void
}

/** The instruments of one kind of source. */
export interface Family<Source, Stats> {
  /** The label that holds the source's name. */
  readonly nameLabel: string
  readonly observed: readonly Observed<Stats>[]
  readonly timed: readonly Timed<Source>[]
  /** Called once for each source. The reader that it returns never rejects. */
  reader(source: Source): () => Stats | Promise<Stats>
}

export type Labels = Readonly<Record<string, string>>

export interface Sample {
  readonly labels: Labels
  readonly value: number
}

export interface Series {
  record(value: number): void
  remove(): void
}

/** A metrics library. Names and labels are given as OpenTelemetry spells them. */
export interface Backend {
  observe(instrument: Observed<never>, labelNames: readonly string[], collect: () => Promise<Sample[]>): void
  histogram(instrument: Timed<never>, labelNames: readonly string[]): (labels: Labels) => Series
}

/** Makes the table's rows for one kind of statistics. */
export function rowsOf<Stats>(): Record<
  Observed<Stats>['kind'],
  (name: string, unit: Unit, help: string, read: Observed<Stats>['read'], by?: string) => Observed<Stats>
> {
  const row =
    (kind: Observed<Stats>['kind']) =>
    (name: string, unit: Unit, help: string, read: Observed<Stats>['read'], by?: string): Observed<Stats> => ({
      kind,
      name,
      unit,
      help,
      read,
      by,
    })
  return { counter: row('counter'), level: row('level'), gauge: row('gauge') }
}

/** 1 for the current state and 0 for the others, so that no series comes and goes. */
export function oneOf<State extends string>(states: readonly State[], current: State): Record<string, number> {
  return Object.fromEntries(states.map((state) => [state, Number(state === current)]))
}
