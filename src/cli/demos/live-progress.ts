import type { ContenderProgress } from '../../drill/trial.js'

function describe({ acknowledged, errors, waiting, crashed }: ContenderProgress): string {
  const state = crashed ? 'crashed' : waiting > 0 ? `${waiting} writers waiting` : ''
  return `${String(acknowledged).padStart(6)} orders ${String(errors).padStart(5)} errors   ${state}`
}

/** A trial's progress on stderr: redrawn in place on a terminal, and one line for each event in a log. */
export class LiveProgress {
  readonly #out = process.stderr
  readonly #redraws = this.#out.isTTY && process.env.TERM !== 'dumb'
  #lastEvent = ''
  #linesDrawn = 0

  show(event: string, contenders: readonly ContenderProgress[]): void {
    this.clear()
    if (event !== this.#lastEvent) this.#out.write(`  ${event}\n`)
    this.#lastEvent = event
    if (!this.#redraws) return
    const width = Math.max(...contenders.map(({ name }) => name.length))
    for (const contender of contenders) {
      // A line that wrapped would throw the count off.
      const line = `    ${contender.name.padEnd(width)} ${describe(contender)}`.slice(0, (this.#out.columns || 80) - 1)
      this.#out.write(`${line}\n`)
    }
    this.#linesDrawn = contenders.length
  }

  clear(): void {
    if (this.#linesDrawn === 0) return
    this.#out.moveCursor(0, -this.#linesDrawn)
    this.#out.clearScreenDown()
    this.#linesDrawn = 0
  }
}
