import type { Orders, Tables } from '../harness.js'

/** For migrators that take SQL. */
export function createTablesSql(orm: string): string[] {
  return [
    `CREATE TABLE ${orm}_keyed (id varchar(40) PRIMARY KEY, token text NOT NULL, total integer NOT NULL)`,
    `CREATE TABLE ${orm}_serial (id serial PRIMARY KEY, token text NOT NULL, total integer NOT NULL)`,
  ]
}

export function bothTables(orders: (table: keyof Tables) => Orders): Tables {
  return { keyed: orders('keyed'), serial: orders('serial') }
}
