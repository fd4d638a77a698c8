import { readFileSync } from 'node:fs'
import { ensureInstalled } from './install.js'
import { LOOPBACK } from './ports.js'
import { programPath } from './programs.js'
import type { Sandbox } from './sandbox.js'

/** Self-signed, so it is its own authority. Valid for `localhost` and 127.0.0.1. */
export interface Certificate {
  /** The certificate as PEM, for a client's `ca` option. */
  readonly ca: string
  readonly certFile: string
  readonly keyFile: string
}

export async function makeCertificate(sandbox: Sandbox): Promise<Certificate> {
  await ensureInstalled('openssl')
  const certFile = sandbox.path('server.crt')
  // Made beforehand for its mode: PostgreSQL refuses a key that others can read.
  const keyFile = sandbox.write('server.key', '')
  await sandbox.run(programPath('openssl'), [
    ...'req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=localhost'.split(' '),
    ...['-addext', `subjectAltName=DNS:localhost,IP:${LOOPBACK}`, '-keyout', keyFile, '-out', certFile],
  ])
  return { ca: readFileSync(certFile, 'utf8'), certFile, keyFile }
}
