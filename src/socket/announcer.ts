import { notify } from '../policy/invoke.js'

/** Holds events back until a change of state is complete, and keeps their order when a listener causes another. */
export class Announcer {
  readonly #pending: (() => void)[] = []
  #running = false

  add(announcement: () => void): void {
    this.#pending.push(announcement)
  }

  run(): void {
    if (this.#running) return
    this.#running = true
    while (this.#pending.length > 0) notify(this.#pending.shift())
    this.#running = false
  }
}
