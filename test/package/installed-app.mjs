// Runs beside the installed package. It loads the entry points named in its arguments both ways, and reports on them.
import { createRequire } from 'node:module'

const require = createRequire(import.meta.url)
const shape = (module) =>
  Object.fromEntries(
    Object.entries(module).map(([name, value]) => [name, /Error$/.test(name) ? value.name : typeof value]),
  )

const entries = {}
const baseErrors = new Set()
for (const name of process.argv.slice(2)) {
  const required = require(name)
  const imported = await import(name)
  const differing = Object.keys(imported).filter((key) => imported[key] !== required[key])
  entries[name] = { exports: shape(imported), default: shape(imported.default ?? {}), differing }
  if (imported.RidethroughError) baseErrors.add(imported.RidethroughError)
}
const loadedPeers = Object.keys(require.cache).filter((file) =>
  /node_modules.(prom-client|@opentelemetry|ioredis|ws)\b/.test(file),
)
console.log(JSON.stringify({ entries, baseErrors: baseErrors.size, loadedPeers }))
