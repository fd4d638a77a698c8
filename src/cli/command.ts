/** A module under `commands/` or `demos/`. Exit codes: 0 passed, 1 a check failed, 2 could not run (or throw). */
export interface Command {
  run(args: string[]): Promise<number>
}
