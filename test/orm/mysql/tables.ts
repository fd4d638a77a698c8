import { createTablesSql } from '../pg/tables.js'

export { bothTables } from '../pg/tables.js'

/** MySQL's own `serial` is a BIGINT, which some ORMs give as a string. */
export const tablesSql = (orm: string): string[] =>
  createTablesSql(orm).map((sql) => sql.replace('id serial', 'id integer AUTO_INCREMENT'))
