import { execFile } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, createServer, connect as dial, type Socket } from 'node:net'
import { promisify } from 'node:util'
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest'
import { run as demo } from '../../src/cli/demos/socket.js'
import { nodeArguments } from '../../src/lab/node-script.js'
import { type SocketScheme, type SocketServer, startSocketServer } from '../../src/lab/socket-server.js'
import { client, numbered, PING, until } from './helpers.js'

const SCHEMES = ['tcp', 'tls', 'unix', 'ws', 'wss'] as const
const MIB = 1024 * 1024
let server: SocketServer

beforeAll(async () => {
  server = await startSocketServer('lines', SCHEMES)
})
afterEach(async () => {
  vi.useRealTimers()
  server.thaw()
  await server.start()
})
afterAll(() => server.stop())

function over(scheme: SocketScheme, options: Parameters<typeof client>[1] = {}, address = server.address(scheme)) {
  return client(address, {
    ...(scheme === 'tls' || scheme === 'wss' ? { tls: { ca: server.ca } } : {}),
    ...options,
    heartbeat: { ...(scheme.startsWith('ws') ? {} : PING), ...options.heartbeat },
  })
}

/** Moves the heartbeat's fake clock, and lets real I/O happen meanwhile. */
async function pass(seconds: number) {
  for (let step = 0; step < seconds * 4; step++) {
    vi.advanceTimersByTime(250)
    await new Promise(setImmediate)
  }
}

/** A relay to the server. From the first `take` on, it reads from the client only as much as it is told to. */
async function trickleTo(target: string) {
  const { protocol, port, pathname } = new URL(target)
  const local = protocol === 'unix:'
  let inbound: Socket
  const relay = createServer((socket) => {
    const outbound = dial(local ? { path: pathname } : { host: '127.0.0.1', port: Number(port) })
    inbound = socket.on('error', () => {})
    inbound.pipe(outbound.on('error', () => {})).pipe(inbound)
    onTestFinished(() => void [socket.destroy(), outbound.destroy()])
  })
  await once(relay.listen(local ? { path: `${pathname}-relay` } : { host: '127.0.0.1', port: 0 }), 'listening')
  onTestFinished(() => void relay.close())
  const take = async (bytes: number) => {
    inbound.unpipe().pause()
    for (let left = bytes; left > 0; await new Promise(setImmediate)) left -= inbound.read()?.length ?? 0
  }
  return {
    address: local ? `${target}-relay` : `${protocol}//127.0.0.1:${(relay.address() as AddressInfo).port}`,
    take,
  }
}

it('rides through a killed and restarted server on every transport, logging in before the queue flows', async () => {
  const clients = SCHEMES.map((scheme) =>
    over(scheme, {
      async handshake({ send, receive, reconnected }) {
        send(`login again=${reconnected}`)
        send('welcome')
        expect(await receive()).toBe(`login again=${reconnected}`)
      },
    }),
  )
  await until(() => clients.every(({ messages }) => messages.length === 1))
  await server.kill()
  await until(() => clients.every(({ errors }) => errors.at(-1)?.reason === 'connect'))
  for (const { socket } of clients) for (const text of ['één', '二', '🙂']) socket.send(text)
  await server.start()
  await until(() => clients.every(({ messages }) => messages.length === 5))
  for (const { socket, messages, undelivered } of clients) {
    expect(messages).toEqual(['welcome', 'welcome', 'één', '二', '🙂'])
    expect(undelivered).toEqual([])
    expect(socket.stats()).toMatchObject({ state: 'open', reconnects: 1, losses: 1, messagesSent: 3, queued: 0 })
  }
})

describe.each(SCHEMES)('over %s', (scheme) => {
  it('notices a frozen server within interval × (misses + 1), and says what was in flight', async () => {
    // The server and the sockets are real. Only the heartbeat's clock is ours, so the bound is exact on any machine.
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
    const { socket, messages, lost, undelivered } = over(scheme)
    socket.send('confirmed')
    await until(() => messages.length === 1)
    await pass(7)
    await until(() => socket.stats().inFlight === 0)
    socket.send('last word')
    await until(() => messages.length === 2)
    server.freeze()
    socket.send('in doubt')

    await pass(14.75)
    expect(lost).toEqual([])
    await pass(5.25)
    expect(lost).toMatchObject([{ reason: 'heartbeat', address: server.address(scheme) }])
    expect(undelivered).toEqual([{ inFlight: ['last word', 'in doubt'], inFlightOmitted: 0, unsent: [], final: false }])

    server.thaw()
    socket.send('back')
    await until(() => messages.length === 3)
    expect(messages).toEqual(['confirmed', 'last word', 'back'])
  })

  it('waits for a peer that is slowly taking a long upload, but not once it stops', async () => {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
    const { address, take } = await trickleTo(server.address(scheme))
    const { socket, lost } = over(scheme, { maxQueueBytes: 64 * MIB, closeTimeout: 0 }, address)
    await socket.opened()
    await take(0)
    socket.send(Buffer.alloc(48 * MIB, 'x'))
    for (let interval = 0; interval < 5; interval++) {
      await pass(5)
      await take(4 * MIB)
    }
    expect(lost).toEqual([])
    await pass(30)
    expect(lost).toMatchObject([{ reason: 'heartbeat' }])
  })

  it('holds a fast sender back while the server is frozen, and then delivers everything in order', async () => {
    const { socket, messages, undelivered } = over(scheme, { maxQueueBytes: 200_000, closeTimeout: '20s' })
    await socket.opened()
    server.freeze()
    const sent: string[] = []
    const send = () => socket.send(sent[sent.push(`#${sent.length}`.padEnd(20_011, '.')) - 1] as string)
    expect(() => {
      while (sent.length < 5000) send()
    }).toThrow(expect.objectContaining({ code: 'RT_SEND_QUEUE_FULL' }))
    sent.pop()
    const drain = once(socket, 'drain')
    server.thaw()
    await Promise.all([drain, socket.drained()])
    send()
    await until(() => messages.length === sent.length)
    expect(messages.every((message, index) => message === sent[index])).toBe(true)
    await socket.close()
    expect(undelivered).toEqual([])
  })
})

it('carries large and small raw buffers intact and in order, though the caller reuses them', async () => {
  const echo = await startSocketServer('echo', ['tcp', 'tls', 'unix'])
  onTestFinished(() => echo.stop())
  for (const scheme of ['tcp', 'tls', 'unix'] as const) {
    const tls = scheme === 'tls' ? { ca: echo.ca } : undefined
    const { socket, messages } = client(echo.address(scheme), { framing: 'raw', tls })
    await socket.opened()
    const sent = randomBytes(12 * MIB)
    const scratch = Buffer.alloc(100_003)
    echo.freeze()
    for (let at = 0, turn = 0; at < sent.length; turn++) {
      const size = sent.copy(scratch, 0, at, turn % 4 === 3 ? at + 7 : undefined)
      socket.send(scratch.subarray(0, size))
      at += size
    }
    echo.thaw()
    await until(() => socket.stats().bytesReceived >= sent.length)
    expect(Buffer.concat(messages as Buffer[]).equals(sent)).toBe(true)
  }
})

it('resends until acknowledged through a freeze and a kill', async () => {
  const ack = { idOf: (line: unknown) => Number.parseInt(String(line), 10), ackOf: (line: string) => line.slice(4) }
  const clients = SCHEMES.map((scheme) => over(scheme, { ack }))
  await Promise.all(clients.map(({ socket }) => socket.opened()))
  server.freeze()
  for (const { socket } of clients) for (const line of numbered(100)) socket.send(line)
  await server.kill()
  await server.start()
  for (const { socket, messages, undelivered } of clients) {
    await socket.flushed()
    expect(messages).toEqual(numbered(100).map((_, index) => `ACK ${index + 1}`))
    expect([undelivered, socket.stats().messagesResent >= 100]).toEqual([[], true])
  }
})

it('does not take its own blocked event loop for a dead server', async () => {
  const clients = SCHEMES.map((scheme) => over(scheme, { heartbeat: { interval: 20, misses: 75 } }))
  await until(() => clients.every(({ socket }) => socket.stats().roundTrip !== undefined))
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1700)
  for (const { socket } of clients) socket.send('still here')
  await until(() => clients.every(({ messages, lost }) => messages.length + lost.length > 0))
  for (const { messages, lost } of clients) expect([messages, lost]).toEqual([['still here'], []])
})

it.each(['tls', 'wss'] as const)('verifies the certificate and its name over %s', async (scheme) => {
  const untrusted = client(server.address(scheme))
  const misnamed = over(scheme, { tls: { ca: server.ca, servername: 'other.example' } })
  await until(() => untrusted.errors.length > 0 && misnamed.errors.length > 0)
  expect(untrusted.errors[0]).toMatchObject({ reason: 'connect', cause: { code: 'DEPTH_ZERO_SELF_SIGNED_CERT' } })
  expect(misnamed.errors[0]).toMatchObject({ reason: 'connect', cause: { code: 'ERR_TLS_CERT_ALTNAME_INVALID' } })
})

it('times out a connection or a handshake that a frozen server never answers', async () => {
  server.freeze()
  const connecting = (['tls', 'ws', 'wss'] as const).map((scheme) => over(scheme, { connectTimeout: 20 }))
  const greeting = over('tcp', { handshakeTimeout: 20, handshake: ({ receive }) => receive() })
  await until(() => [...connecting, greeting].every(({ errors }) => errors.length > 0))
  for (const { errors } of connecting) expect(errors[0]?.reason).toBe('connect-timeout')
  expect(greeting.errors[0]?.reason).toBe('handshake-timeout')
})

it('backs off from a server that accepts and drops, and gives up', async () => {
  const dropping = await startSocketServer('hang-up')
  onTestFinished(() => dropping.stop())
  const { socket } = client(dropping.address(), { reconnect: { attempts: 5, backoff: { base: 5, spread: 0 } } })
  const delays: number[] = []
  socket.on('retry', ({ delay }) => delays.push(delay))
  const [error] = await once(socket, 'giveUp')
  expect(delays).toEqual([0, 5, 10, 20])
  expect(error).toMatchObject({ name: 'GiveUpError', failures: 5, cause: { name: 'LinkError' } })
})

it('lets a process with no listeners live through failures, and exit after close() from every state', async () => {
  server.freeze()
  const args = [...nodeArguments('close-everything', import.meta.url), server.address(), server.address('ws')]
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, { timeout: 50_000 })
  expect(JSON.parse(stdout)).toEqual({
    states: ['connecting', 'handshaking', 'open', 'waiting', 'gave-up'],
    uncaught: ['from a listener'],
  })
  expect(stderr).toMatch(/GiveUpError: gave up after 1 failure/)
  expect(stderr).toMatch(/RT_UNDELIVERED.*never sent/)
})

it('shows one outage in the demo, with nothing lost', async () => {
  const log = vi.spyOn(console, 'log').mockImplementation(() => {})
  onTestFinished(() => log.mockRestore())
  expect(await demo(['--interval', '100ms'])).toBe(0)
  expect(log.mock.calls.join('\n')).toMatch(/frozen.*nothing heard.*started again.*acknowledged in order, 0 lost/s)
})
