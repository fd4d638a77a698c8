// Builds dist: declarations with tsc, and code with rolldown.
import { execFileSync } from 'node:child_process'
import { chmodSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { dirname, isAbsolute, relative, resolve, sep } from 'node:path'
import { build } from 'rolldown'

/** These are compiled file by file, because they start each other by path. */
const TOOLS = ['cli', 'doctor', 'drill', 'lab']
/** Each file that Node.js imports takes time, so each of these becomes one. All entry points and tools share it. */
const BUNDLES = {
  policy: 'policy/',
  profiles: 'rto/profile',
  engine: 'engine/',
  pg: 'pg/',
  mysql: 'mysql/',
  cache: 'cache/',
  socket: 'socket/',
}

const { exports, bin } = JSON.parse(readFileSync('package.json', 'utf8'))
const sourceOf = (built) => built.replace(/\.js$/, '.ts')
const isTool = (file) => TOOLS.includes(relative('src', file).split(sep)[0])
const byOutputName = (files) => Object.fromEntries(files.map((file) => [relative('src', file).slice(0, -3), file]))

rmSync('dist', { recursive: true, force: true })
execFileSync('tsc', ['-p', 'tsconfig.build.json'], { stdio: 'inherit' })

const entries = new Set(
  Object.values(exports)
    .filter((built) => built.startsWith('./dist/'))
    .map((built) => resolve(sourceOf(built.replace('dist', 'src')))),
)
const tools = readdirSync('src', { recursive: true })
  .map((path) => resolve('src', path))
  .filter((file) => isTool(file) && /(?<!\.test)\.ts$/.test(file))

await build({
  input: byOutputName(tools),
  platform: 'node',
  makeAbsoluteExternalsRelative: false,
  external(id, importer) {
    // What a tool imports from the library needs a file at that path too.
    const file = importer && id.startsWith('.') && resolve(dirname(importer), sourceOf(id))
    if (file && !isTool(file)) entries.add(file)
    return Boolean(importer)
  },
  output: { dir: 'dist' },
})

await build({
  input: byOutputName([...entries]),
  platform: 'node',
  external: (id) => !id.startsWith('.') && !isAbsolute(id),
  preserveEntrySignatures: 'strict',
  output: {
    dir: 'dist',
    // An error's name is that of its class.
    keepNames: true,
    chunkFileNames: 'bundles/[name].js',
    minifyInternalExports: false,
    codeSplitting: {
      groups: Object.entries(BUNDLES).map(([name, prefix]) => ({
        name,
        test: (file) => relative('src', file).split(sep).join('/').startsWith(prefix),
      })),
    },
  },
})
chmodSync(bin.ridethrough, 0o755)
