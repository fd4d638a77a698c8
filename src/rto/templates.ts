/** Stands in for a template expression. It is a plain word in YAML and in HAProxy's syntax. */
export const PLACEHOLDER = '$TEMPLATE'

export interface Untemplated {
  readonly lines: readonly string[]
  /** Numbers, from 1, of the lines that a condition or loop may leave out. */
  readonly conditional: ReadonlySet<number>
}

const EXPRESSION = /\{\{.{0,500}?\}\}|\$\{.{0,500}?\}|<%=.{0,500}?%>|@[A-Z_]{1,50}@/g
const STATEMENTS = /\{%.{0,2000}%\}/
/** Control flow that opens a line: Jinja's, Terraform's, ERB's, Go's or HAProxy's own. */
const LEADING_CONTROL =
  /^(\s*)(?:\{%(?![-+]? *include).*?%\}|\{#.*?#\}|%\{.*?\}|<%(?!=).*?%>|\{\{-? *(?:if|else|range|with|end)\b.*?\}\}|\.(?:if|elif|else|endif)\b.*)/
const BLOCK_WORD = /(?:\{%|\{\{|%\{|<%|^\.)[-~+]? *(if|for|range|with|end(?:if|for|with)?)\b/g
/** Longer lines are data, such as keys and certificates, and searching them would be slow. */
const LONGEST_LINE = 4000

/**
 * Makes a template parse, line for line, so that its literal timings can still be read and the others can be named.
 */
export function maskTemplates(text: string): Untemplated {
  const conditional = new Set<number>()
  let depth = 0
  const lines = text.split('\n').map((line, index) => {
    if (line.length > LONGEST_LINE) return line
    let rest = line
    while (LEADING_CONTROL.test(rest)) rest = rest.replace(LEADING_CONTROL, '$1')
    if (depth > 0 || rest !== line) conditional.add(index + 1)
    for (const [, word] of line.trim().matchAll(BLOCK_WORD))
      depth = Math.max(0, depth + (word?.startsWith('end') ? -1 : 1))
    return rest.replace(STATEMENTS, () => PLACEHOLDER).replace(EXPRESSION, () => PLACEHOLDER)
  })
  return { lines, conditional }
}

export const TEMPLATED = 'is a template or a variable, not a value. Give the rendered file'
export const CONDITIONAL = 'is set under a condition. Give the rendered file'
export const HIDDEN = 'may be set by the template here. Give the rendered file'
