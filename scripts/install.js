// Installs the npm packages when they are missing or older than the lock file, so that a fresh clone needs no step.
import { execFileSync } from 'node:child_process'
import { statSync } from 'node:fs'

const changedAt = (path) => statSync(new URL(`../${path}`, import.meta.url), { throwIfNoEntry: false })?.mtimeMs ?? 0

if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json')) {
  console.log('Installing npm packages (npm ci)...')
  execFileSync('npm', ['ci', '--include=dev', '--ignore-scripts'], { stdio: 'inherit' })
}
