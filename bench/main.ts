// Runs every `*.bench.ts` here, or those named in the arguments, each in a process of its own so that none warms
// or pollutes another's heap. They import the built package, as users do: tsx would slow every closure of the source.
import { spawnSync } from 'node:child_process'
import { readdirSync } from 'node:fs'
import { availableParallelism, cpus } from 'node:os'
import { fileURLToPath } from 'node:url'

const all = readdirSync(new URL('.', import.meta.url))
  .filter((file) => file.endsWith('.bench.ts'))
  .map((file) => file.replace('.bench.ts', ''))
const asked = process.argv.slice(2)
const unknown = asked.filter((name) => !all.includes(name))
if (unknown.length > 0) {
  console.error(`No benchmark named ${unknown.join(', ')}. There are: ${all.join(', ')}`)
  process.exit(2)
}

console.log(`Node ${process.version}, ${availableParallelism()} cores (${process.arch}, ${cpus()[0]?.model})`)
for (const name of asked.length > 0 ? asked : all) {
  console.log(`\n# ${name}`)
  const file = fileURLToPath(new URL(`${name}.bench.ts`, import.meta.url))
  const { status } = spawnSync(process.execPath, ['--expose-gc', '--import', 'tsx', file], { stdio: 'inherit' })
  if (status !== 0) process.exitCode = 1
}
