import { getEventListeners, once } from 'node:events'
import { type LookupFunction, Socket } from 'node:net'
import fc from 'fast-check'
import { connect } from 'ridethrough/socket'
import { expect, it, onTestFinished, vi } from 'vitest'
import { reservePort } from '../../src/lab/ports.js'
import { client, PING, QUICK, scriptedServer, until } from './helpers.js'

async function refusing(): Promise<string> {
  const { port, release } = await reservePort()
  onTestFinished(release)
  return `tcp://127.0.0.1:${port}`
}

it('takes its addresses in turn', async () => {
  const [first, second] = [await scriptedServer(), await scriptedServer()]
  const dead = await refusing()
  const { socket, errors } = client([dead, first.address, second.address])
  await socket.opened()
  ;(await first.peer()).resetAndDestroy()
  await second.peer()
  expect(errors).toMatchObject([
    { address: dead, reason: 'connect', cause: { code: 'ECONNREFUSED' } },
    { address: first.address, reason: 'reset' },
  ])
})

it('resolves the name and sets its socket options again for every connection', async () => {
  const keepAlive = vi.spyOn(Socket.prototype, 'setKeepAlive')
  onTestFinished(() => keepAlive.mockRestore())
  const { port } = await scriptedServer()
  const lookup = vi
    .fn<LookupFunction>((_name, _options, done) => done(null, [{ address: '127.0.0.1', family: 4 }]))
    .mockImplementationOnce((_name, _options, done) => done(new Error('no such name'), []))
  const { socket, errors } = client(`tcp://device.example:${port}`, { net: { lookup } })
  await socket.opened()
  socket.reconnect()
  await socket.opened()
  expect([lookup.mock.calls.length, errors[0]?.message]).toEqual([3, expect.stringContaining('no such name')])
  expect(keepAlive.mock.calls).toEqual(Array(2).fill([true, 5000]))
})

it('starts its count of failures again after a stable connection', async () => {
  const { address, server } = await scriptedServer()
  server.on('connection', (peer) => peer.end())
  const { socket, lost } = client(address, { reconnect: { attempts: 2, stableAfter: 0 } })
  const retries = new Set()
  socket.on('retry', ({ retry, delay }) => retries.add(`${retry} after ${delay}`))
  await until(() => lost.length > 5)
  expect([...retries]).toEqual(['1 after 0'])
})

it('does not count as stable a peer that accepts and never answers', async () => {
  const { address } = await scriptedServer()
  const reconnect = { ...QUICK, attempts: 3, stableAfter: 1 }
  const { socket } = client(address, { heartbeat: { ...PING, interval: 8 }, reconnect })
  expect((await once(socket, 'giveUp'))[0].cause.reason).toBe('heartbeat')
})

it('hands back the queue and ends every wait when it gives up', async () => {
  const { socket, undelivered } = client(await refusing(), { reconnect: { attempts: 2 } })
  socket.on('giveUp', () => {}).send('kept')
  const waits = [socket.opened(), socket.flushed(), socket[Symbol.asyncIterator]().next()]
  expect(await Promise.allSettled(waits)).toMatchObject(Array(3).fill({ reason: { code: 'RT_GAVE_UP' } }))
  expect(undelivered).toMatchObject([{ unsent: ['kept'], final: true }])
  expect(() => socket.send('more')).toThrow('gave up reconnecting')
  expect(socket.stats()).toMatchObject({ state: 'gave-up', failedAttempts: 2, failuresInARow: 2, giveUps: 1 })
})

it('keeps the queue for a giveUp listener that reconnects', async () => {
  const { address, lines } = await scriptedServer()
  const { socket, undelivered } = client([await refusing(), address], { reconnect: { attempts: 1 } })
  socket.on('giveUp', () => socket.reconnect()).send('kept')
  await until(() => lines[0]?.length === 1)
  expect([lines, undelivered]).toEqual([[['kept']], []])
})

it('sends nothing from the queue on a connection whose handshake failed', async () => {
  const { address, lines } = await scriptedServer((line, peer, connection) => {
    if (line === 'PING') peer.write(connection === 0 ? 'DENIED\n' : 'PONG\n')
  })
  const signals: AbortSignal[] = []
  const { socket, errors } = client(address, {
    heartbeat: PING,
    async handshake({ send, receive, signal }) {
      signals.push(signal)
      send('PING')
      if ((await receive()) !== 'PONG') throw new Error('denied')
    },
  })
  socket.send('order')
  await until(() => lines[1]?.length === 2)
  expect(lines).toEqual([['PING'], ['PING', 'order']])
  expect(errors).toMatchObject([{ reason: 'handshake', cause: { message: 'denied' } }])
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, false])
})

it('is not opened by a handshake that finishes after its connection ended', async () => {
  const { address } = await scriptedServer()
  const finishers: (() => void)[] = []
  const { socket } = client(address, { handshake: () => new Promise<void>((resolve) => finishers.push(resolve)) })
  await until(() => finishers.length === 1)
  socket.reconnect()
  await until(() => finishers.length === 2)
  finishers[0]?.()
  await new Promise(setImmediate)
  expect(socket.state).toBe('handshaking')
})

it('closes for good when its signal aborts, and lets go of the signal when closed', async () => {
  const { address } = await scriptedServer()
  const controller = new AbortController()
  const { socket, undelivered } = client(address, { signal: controller.signal })
  await socket.close()
  expect(getEventListeners(controller.signal, 'abort')).toEqual([])
  socket.reconnect()
  await socket.opened()
  socket.send('in doubt')
  const next = socket[Symbol.asyncIterator]().next()
  controller.abort('stop')
  socket.reconnect()
  await expect(next).rejects.toBe('stop')
  expect([socket.state, undelivered[0]?.inFlight]).toEqual(['closed', ['in doubt']])
  await expect(connect(address, { signal: controller.signal }).opened()).rejects.toBe('stop')
})

it('accounts for every message and leaks no connection, whatever is done to it and whenever', async () => {
  const action = fc.constantFrom('send', 'send', 'sendWithId', 'sendWithId', 'reconnect', 'close', 'reset', 'end')
  const trigger = fc.constantFrom('now', 'turn', 'open', 'lost', 'retry', 'giveUp', 'state', 'message', 'close')
  const steps = fc.array(fc.tuple(trigger, action), { maxLength: 40, size: 'max' })
  const property = fc.asyncProperty(steps, async (script) => {
    const { address, server, peers, lines } = await scriptedServer((line, peer) => peer.write(`${line}\n`))
    const idOf = (line: unknown) => (String(line).startsWith('id') ? String(line) : undefined)
    const { socket, messages, undelivered } = client(address, {
      reconnect: { attempts: 2 },
      heartbeat: { ping: 'PING', pong: 'PING', interval: 4, misses: 10_000 },
      ack: { idOf, ackOf: idOf },
      handshake: () => new Promise(setImmediate),
    })
    const events: string[] = []
    socket.setMaxListeners(0)
    for (const name of ['open', 'lost', 'close', 'giveUp'] as const) socket.on(name, () => events.push(name))
    const accepted: string[] = []
    let over = false
    const act = (what: string) => {
      if (over) return
      if (what === 'reconnect') socket.reconnect()
      else if (what === 'close') void socket.close()
      else if (what === 'reset') peers.at(-1)?.destroy()
      else if (what === 'end') peers.at(-1)?.write('a frame cut short', () => peers.at(-1)?.destroy())
      else if (/^(clos|gave)/.test(socket.state)) expect(() => socket.send('refused')).toThrow('reconnect()')
      else socket.send(accepted[accepted.push(`${what === 'send' ? '' : 'id'}${accepted.length}`) - 1] as string)
    }
    for (const [when, what] of script) {
      if (when === 'turn') await new Promise((resolve) => setTimeout(resolve))
      if (when === 'now' || when === 'turn') act(what)
      else socket.once(when, () => act(what))
    }
    over = true
    await socket.close()
    await until(() => peers.every((peer) => peer.destroyed))
    server.close()

    const arrived = lines.flat().filter((line) => line !== 'PING')
    const unsent = undelivered.flatMap((report) => report.unsent)
    const reported = undelivered.flatMap((report) => [...report.inFlight, ...report.unsent])
    expect(accepted.filter((line) => !arrived.includes(line) && !reported.includes(line))).toEqual([])
    expect(unsent.filter((line) => arrived.includes(line as string))).toEqual([])
    expect(new Set(reported).size).toBe(reported.length)
    const withoutId = arrived.filter((line) => !idOf(line))
    expect(new Set(withoutId).size).toBe(withoutId.length)
    for (const connection of lines) {
      const order = connection.map((line) => accepted.indexOf(line)).filter((index) => index >= 0)
      expect(order).toEqual(order.toSorted((a, b) => a - b))
    }
    expect(messages).not.toContain('PING')
    expect(events.join()).not.toMatch(/^lost|lost,lost|close,lost/)
    expect([events.at(-1), socket.stats().queuedBytes]).toEqual(['close', 0])
  })
  await fc.assert(property, { seed: 6, numRuns: 150 })
})
