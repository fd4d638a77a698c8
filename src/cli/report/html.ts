import { createHash } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, join } from 'node:path'
import { PAGE_SCRIPT } from './page-script.js'
import { isFigureColumn, type Report, type Section } from './report.js'

const STYLE = `
body { font: 15px/1.45 system-ui, sans-serif; color: #1d232b; background: #fff; max-width: 920px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 22px; margin: 0 0 8px }
h2 { font-size: 16px; margin: 24px 0 6px }
p { margin: 6px 0; overflow-wrap: anywhere }
figure { margin: 0 }
figure div { position: relative; height: 210px }
section { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; margin: 6px 0 }
th, td { padding: 3px 20px 3px 0; text-align: left; border-bottom: 1px solid #e2e6eb }
th { color: #59636f; font-weight: 600 }
.figure { text-align: right }
`

function escapeHtml(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`)
}

function element(tag: string, text: string, attributes: string = ''): string {
  return `<${tag}${attributes}>${escapeHtml(text)}</${tag}>`
}

function tableHtml(table: NonNullable<Section['table']>): string {
  const classes = (table[0] ?? []).map((_, column) => (isFigureColumn(table, column) ? ' class="figure"' : ''))
  const rows = table.map((row, index) => row.map((cell, column) => element(index ? 'td' : 'th', cell, classes[column])))
  return `<table>${rows.map((cells) => `<tr>${cells.join('')}</tr>`).join('\n')}</table>`
}

function chartHtml(data: unknown, labels: readonly string[]): string {
  const canvases = labels.map((label) => `<div><canvas role="img" aria-label="${label}"></canvas></div>`)
  return `<figure data-chart="${escapeHtml(JSON.stringify(data))}">${canvases.join('')}</figure>`
}

function sectionHtml({ heading, table, lines = [], bars, timeline }: Section): string {
  const parts = [
    heading && element('h2', heading),
    bars && chartHtml(bars, ['Length of each phase']),
    timeline && chartHtml(timeline, ['Throughput over time', 'Latency over time']),
    table && tableHtml(table),
    ...lines.map((line) => element('p', line)),
  ]
  return `<section>${parts.filter(Boolean).join('\n')}</section>`
}

function chartLibrary(): string {
  // The package does not export its browser build, which lies beside the entry that it does export.
  const folder = dirname(createRequire(import.meta.url).resolve('chart.js'))
  return readFileSync(join(folder, 'chart.umd.js'), 'utf8').replace(/\/\/# sourceMappingURL=.*/, '')
}

/** One page that needs no network. Its policy lets only its own two scripts run. */
export function toHtml({ title, sections }: Report): string {
  const scripts = [chartLibrary(), PAGE_SCRIPT]
  const hashes = scripts.map((script) => `'sha256-${createHash('sha256').update(script).digest('base64')}'`)
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src ${hashes.join(' ')}">
${element('title', title)}
<style>${STYLE}</style>
</head>
<body>
${element('h1', title)}
${sections.map(sectionHtml).join('\n')}
${scripts.map((script) => `<script>${script}</script>`).join('\n')}
</body>
</html>
`
}
