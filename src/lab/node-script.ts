import { createRequire } from 'node:module'
import { extname } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'

/** Node's arguments to run a module of this package, named without extension and relative to `base`, built or not. */
export function nodeArguments(module: string, base: string = import.meta.url): string[] {
  const extension = extname(fileURLToPath(base))
  const loader = extension === '.ts' ? ['--import', pathToFileURL(createRequire(base).resolve('tsx')).href] : []
  return [...loader, fileURLToPath(new URL(module + extension, base))]
}
