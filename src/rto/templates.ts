/** Stands in for a template expression. It is a plain word in YAML and in HAProxy's syntax. */
export const PLACEHOLDER = '$TEMPLATE'

export interface Untemplated {
  readonly lines: readonly string[]
  /** Numbers, from 1, of the lines that a condition or loop may leave out. */
  readonly conditional: ReadonlySet<number>
}

const EXPRESSION = /\{\{.{0,300}?\}\}|\$\{.{0,300}?\}|<%=.{0,300}?%>/g
const STATEMENT = /\{%.{0,2000}%\}/
/** A whole line of Jinja, Go, Terraform or ERB control flow, or one of HAProxy's own conditions. */
const CONTROL_LINE = /^(?:\{%.*%\}|\{\{[^}]*\}\}|\{#.*#\}|%\{.*\}|<%.*%>|\.(?:if|elif|else|endif)\b.*)$/
const BLOCK_WORD = /(?:\{%|\{\{|%\{|<%|^\.)[-~+]? *(if|for|range|with|end(?:if|for|with)?)\b/g

/**
 * Makes a template parse, line for line, so that its literal timings can still be read and the others can be named.
 */
export function maskTemplates(text: string): Untemplated {
  const conditional = new Set<number>()
  let depth = 0
  const lines = text.split('\n').map((line, index) => {
    const trimmed = line.trim()
    for (const [, word] of trimmed.matchAll(BLOCK_WORD)) depth = Math.max(0, depth + (word?.startsWith('end') ? -1 : 1))
    if (CONTROL_LINE.test(trimmed)) return ''
    if (depth > 0) conditional.add(index + 1)
    return line.replace(STATEMENT, () => PLACEHOLDER).replace(EXPRESSION, () => PLACEHOLDER)
  })
  return { lines, conditional }
}

export const TEMPLATED = 'is a template or a variable, not a value. Give the rendered file'
export const CONDITIONAL = 'is set under a condition. Give the rendered file'
