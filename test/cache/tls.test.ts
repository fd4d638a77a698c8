import { afterAll, beforeAll, expect, it, onTestFinished, vi } from 'vitest'
import { makeCertificate } from '../../src/lab/certificate.js'
import { ensureInstalled } from '../../src/lab/install.js'
import { RedisNode } from '../../src/lab/redis.js'
import { Sandbox } from '../../src/lab/sandbox.js'
import { waitUntil } from '../../src/lab/wait.js'
import { open, openPair, PATIENT } from './helpers.js'

let lab: { server: RedisNode; port: number; ca: string }

beforeAll(async () => {
  await ensureInstalled('redis')
  lab = await Sandbox.build('redis', async (sandbox) => {
    const { ca, certFile, keyFile } = await makeCertificate(sandbox)
    const port = await sandbox.port()
    const tls = { 'tls-port': port, 'tls-cert-file': certFile, 'tls-key-file': keyFile, 'tls-auth-clients': 'no' }
    return { server: await RedisNode.start(sandbox, { ...tls, requirepass: 'hunter2' }), port, ca }
  })
})
afterAll(() => lab.server.stop())

it('shares values and invalidations over TLS', async () => {
  const { server, port, ca } = lab
  const [a, b] = await openPair({ redis: { host: server.host, port, password: 'hunter2', db: 2, tls: { ca } } })
  await a.set('k', 1)
  expect(await b.get('k')).toBe(1)
  await a.delete('k')
  await waitUntil('the other cache to follow', async () => (await b.get('k')) === undefined)
})

it('works on, and does not crash, when the certificate is not trusted', async () => {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {})
  const uncaught = vi.fn()
  process.on('uncaughtExceptionMonitor', uncaught)
  onTestFinished(() => {
    warn.mockRestore()
    process.off('uncaughtExceptionMonitor', uncaught)
  })
  const redis = `rediss://:hunter2@${lab.server.host}:${lab.port}`
  // Each is closed at another point of the handshake.
  for (let turns = 0; turns < 20; turns++) {
    const cache = open({ redis, ...PATIENT })
    for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate)
    await cache.close()
  }
  const cache = open({ redis, ...PATIENT })
  await expect(cache.ready()).rejects.toThrow('certificate')
  expect(await cache.getOrLoad('k', () => 1)).toBe(1)
  expect(warn).toHaveBeenCalled()
  expect(uncaught).not.toHaveBeenCalled()
})
