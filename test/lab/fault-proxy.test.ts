import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { buffer } from 'node:stream/consumers'
import { expect, it, onTestFinished } from 'vitest'
import { startFaultProxy } from '../../src/lab/fault-proxy.js'
import { LOOPBACK } from '../../src/lab/ports.js'
import { spawnFaultProxy } from '../../src/lab/proxy-process.js'
import { waitUntil, within } from '../../src/lab/wait.js'

async function startEcho() {
  const heard: string[] = []
  const server = createServer((socket) => {
    socket.on('error', () => {}).on('data', (bytes) => heard.push(bytes.toString('latin1', 0, 20)))
    socket.pipe(socket)
  })
  await once(server.listen(0, LOOPBACK), 'listening')
  onTestFinished(() => void server.close())
  return { heard, port: (server.address() as AddressInfo).port }
}

async function setUp() {
  const echo = await startEcho()
  const proxy = await startFaultProxy({ target: echo.port })
  onTestFinished(() => proxy.stop())
  return { echo, proxy }
}

function dial(port: number) {
  const socket = connect(port, LOOPBACK).on('error', () => {})
  onTestFinished(() => void socket.destroy())
  return socket
}

function ask(socket: Socket, text: string) {
  socket.write(text)
  return once(socket, 'data').then(String, (error) => error.code)
}

it('passes a large stream unchanged, and its close', async () => {
  const { proxy } = await setUp()
  proxy.delay = 1
  const bytes = randomBytes(8 << 20)
  expect((await buffer(dial(proxy.port).end(bytes))).equals(bytes)).toBe(true)
  await waitUntil('the connection to be forgotten', () => proxy.connections.length === 0)
})

it('loses the same replies for the same seed, each after the server saw the request', async () => {
  const { echo, proxy } = await setUp()
  const run = async () => {
    proxy.loseReplies(0.3, 7)
    const answers = []
    for (let n = 0; n < 50; n++) answers.push(await ask(dial(proxy.port), 'hi'))
    return answers
  }
  const answers = await run()
  expect(new Set(answers)).toEqual(new Set(['hi', 'ECONNRESET']))
  expect(await run()).toEqual(answers)
  expect(echo.heard).toHaveLength(100)
  const repliesLost = 2 * answers.filter((answer) => answer !== 'hi').length
  expect(proxy.stats()).toEqual({ connections: 100, roundTrips: 100, repliesLost })
})

it('drops only the reply to the matching request', async () => {
  const { echo, proxy } = await setUp()
  const dropped = proxy.dropNextReply('COMMIT')
  const socket = dial(proxy.port)
  expect([await ask(socket, 'BEGIN'), await ask(socket, 'COMMIT')]).toEqual(['BEGIN', 'ECONNRESET'])
  await dropped
  expect(echo.heard).toEqual(['BEGIN', 'COMMIT'])
  expect(await ask(dial(proxy.port), 'COMMIT')).toBe('COMMIT')
})

it('delivers a held request after its client has gone', async () => {
  const { echo, proxy } = await setUp()
  const holding = proxy.holdNextRequest(/late/)
  const answer = ask(dial(proxy.port), 'late')
  const held = await holding
  held.resetClient()
  expect(await answer).toBe('ECONNRESET')
  await ask(dial(proxy.port), 'early')
  held.release()
  await expect.poll(() => echo.heard, { timeout: 30_000 }).toEqual(['early', 'late'])
})

it('silences one connection or all, and delivers what it kept back on resuming', async () => {
  const { proxy } = await setUp()
  const one = dial(proxy.port)
  await ask(one, 'hi')
  proxy.connections[0]?.silence()
  const first = ask(one, 'one')
  expect(await ask(dial(proxy.port), 'other')).toBe('other')
  proxy.silence()
  const second = ask(dial(proxy.port), 'two')
  expect(await within(100, Promise.race([first, second]))).toBeUndefined()
  proxy.resume()
  expect([await first, await second]).toEqual(['one', 'two'])
})

it('sends new connections to a new target while old ones stay silent', async () => {
  const { proxy } = await setUp()
  const next = await startEcho()
  const old = dial(proxy.port)
  await ask(old, 'hi')
  proxy.retarget(next.port)
  const stuck = ask(old, 'old')
  await ask(dial(proxy.port), 'new')
  expect(await within(100, stuck)).toBeUndefined()
  expect(next.heard).toEqual(['new'])
})

it('delays and counts round trips from a process of its own', async () => {
  const proxy = await spawnFaultProxy({ target: (await startEcho()).port, delay: 30 })
  onTestFinished(() => proxy.stop())
  const socket = dial(proxy.port)
  const started = performance.now()
  await ask(socket, 'one')
  await ask(socket, 'two')
  expect(performance.now() - started).toBeGreaterThanOrEqual(60)
  expect(await proxy.stats()).toEqual({ connections: 1, roundTrips: 2, repliesLost: 0 })
})
