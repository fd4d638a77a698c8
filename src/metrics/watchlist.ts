import { OptionError } from '../policy/errors.js'
import { refuse } from '../policy/options.js'
import type { Backend, Family, Labels, Observed, Sample, Series } from './instrument.js'

/** Names are the only labels that the caller chooses, so this bounds the number of series. */
const MOST_SOURCES = 1000
const LONGEST_NAME = 100

/** The sources of one family, by name, and their instruments in every backend. */
export class Watchlist<Source, Stats> {
  readonly #family: Family<Source, Stats>
  readonly #readers = new Map<string, () => Stats | Promise<Stats>>()
  /** For each timed instrument, its histogram in each backend. */
  readonly #histograms: ((labels: Labels) => Series)[][]
  #reading: Promise<[string, Stats][]> | undefined

  constructor(family: Family<Source, Stats>, backends: readonly Backend[]) {
    const { nameLabel, observed, timed } = family
    this.#family = family
    for (const instrument of observed) {
      const labelNames = instrument.by ? [nameLabel, instrument.by] : [nameLabel]
      for (const backend of backends) backend.observe(instrument, labelNames, () => this.#collect(instrument))
    }
    this.#histograms = timed.map((instrument) => backends.map((backend) => backend.histogram(instrument, [nameLabel])))
  }

  /** Returns what takes the source off the list again. */
  add(source: Source, name: string): () => void {
    this.#checkName(name)
    const { nameLabel, timed, reader } = this.#family
    const stops = timed.flatMap((instrument, index) => {
      const series = (this.#histograms[index] ?? []).map((histogram) => histogram({ [nameLabel]: name }))
      const stop = instrument.listen(source, (seconds) => {
        for (const { record } of series) record(seconds)
      })
      return [stop, ...series.map(({ remove }) => remove)]
    })
    this.#readers.set(name, reader(source))
    stops.push(() => this.#readers.delete(name))
    return () => {
      for (const stop of stops.splice(0)) stop()
    }
  }

  #checkName(name: unknown): void {
    // A URL can hold a password.
    if (typeof name !== 'string' || name === '' || name.length > LONGEST_NAME || name.includes('://')) {
      refuse('name', `1 to ${LONGEST_NAME} characters that are not a URL`, name)
    }
    if (this.#readers.has(name)) {
      throw new OptionError('name', `'${name}' is already watched. Give each its own, or their series would mix.`)
    }
    if (this.#readers.size >= MOST_SOURCES) {
      throw new OptionError('name', `is one too many: at most ${MOST_SOURCES} of a kind can be watched at once`)
    }
  }

  async #collect({ read, by }: Observed<Stats>): Promise<Sample[]> {
    // Both libraries ask all the instruments of a scrape at once, and these share one reading.
    this.#reading ??= this.#read().finally(() => {
      this.#reading = undefined
    })
    return (await this.#reading).flatMap(([name, stats]) => {
      const labels = { [this.#family.nameLabel]: name }
      const figure = read(stats)
      if (typeof figure === 'number') return [{ labels, value: figure }]
      return Object.entries(figure ?? {}).map(([key, value]) => ({ labels: { ...labels, [by as string]: key }, value }))
    })
  }

  #read(): Promise<[string, Stats][]> {
    return Promise.all(
      Array.from(this.#readers, async ([name, read]): Promise<[string, Stats]> => [name, await read()]),
    )
  }
}
