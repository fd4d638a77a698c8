import { isFigureColumn, type Report, type Section } from './report.js'

/** Text from a file or a server must not drive the terminal. */
export function plain(text: string): string {
  return text.replace(/\p{Cc}/gu, '\uFFFD')
}

function tableLines(table: NonNullable<Section['table']>): string[] {
  const columns = (table[0] ?? []).map((_, column) => ({
    width: Math.max(...table.map((row) => row[column]?.length ?? 0)),
    pad: isFigureColumn(table, column) ? ('padStart' as const) : ('padEnd' as const),
  }))
  return table.map((row) =>
    `  ${columns.map(({ width, pad }, column) => (row[column] ?? '')[pad](width)).join('   ')}`.trimEnd(),
  )
}

export function toText({ title, sections }: Report): string {
  const blocks = sections
    .filter(({ table, lines }) => table || lines?.length)
    .map(({ heading, table = [], lines = [] }) => [
      ...(heading ? [heading] : []),
      ...tableLines(table),
      ...lines.map((line) => (heading ? `  ${line}` : line)),
    ])
  return [[title], ...blocks].map((block) => block.map(plain).join('\n')).join('\n\n')
}
