import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, it, onTestFinished, vi } from 'vitest'
import { client, numbered, PING, quietClient, scriptedServer, sendAndExit, until } from './helpers.js'

const idOf = (line: unknown) => /^\d+/.exec(String(line))?.[0]
const never = () => new Promise(() => {})

it('queues up to its limit while offline, refuses the rest, and hands the queue back on close', async () => {
  const { address } = await scriptedServer()
  const { socket, undelivered } = client(address, { maxQueueBytes: 10, handshake: never })
  expect(['abcd', 'éé', 'ef'].map((text) => socket.send(text))).toEqual([true, false, false])
  expect(() => socket.send('g')).toThrow('the send queue is full')
  expect(() => socket.send('x'.repeat(11))).toThrow('11 bytes is more than maxQueueBytes')
  expect(socket.stats()).toMatchObject({ queued: 3, queuedBytes: 10, messagesRefused: 1 })
  const waits = Promise.allSettled([socket.drained(), socket.flushed(), socket.opened()])
  await socket.close()
  expect(await waits).toMatchObject(Array(3).fill({ reason: { code: 'RT_SOCKET_CLOSED' } }))
  expect(undelivered).toEqual([{ unsent: ['abcd', 'éé', 'ef'], inFlight: [], inFlightOmitted: 0, final: true }])
  expect(() => socket.send('late')).toThrow('the socket is closed')
})

it('sends what a buffer held at the call, online or not', async () => {
  const { address, lines } = await scriptedServer()
  const { socket } = client(address)
  const buffer = Buffer.alloc(2)
  for (const letter of 'ab') socket.send(buffer.fill(letter))
  await socket.opened()
  for (const letter of 'cd') socket.send(buffer.fill(letter))
  buffer.fill('!')
  await until(() => lines[0]?.length === 4)
  expect(lines).toEqual([['aa', 'bb', 'cc', 'dd']])
})

it('delivers what was sent just before close', async () => {
  const { address, lines } = await scriptedServer()
  const { socket, undelivered, lost } = client(address, { closeTimeout: '20s' })
  await socket.opened()
  for (const line of numbered(50_000)) socket.send(line)
  await socket.close()
  expect([lines[0]?.length, lines[0]?.at(-1), undelivered, lost]).toEqual([50_000, '50000 reading', [], []])
})

it.each([5, 12_000_000])('loses none of %d bytes when the process exits right after flushed()', async (size) => {
  const { address, peer } = await scriptedServer()
  await sendAndExit(address, String(size))
  const from = await peer()
  await until(() => from.destroyed)
  expect(from.bytesRead).toBe(size)
})

it("does not take a peer's earlier close for a receipt", async () => {
  const { address, peer } = await scriptedServer()
  const { socket, undelivered } = client(address)
  await socket.opened()
  ;(await peer()).destroy()
  socket.send('too late')
  await socket.close()
  expect(undelivered).toMatchObject([{ inFlight: ['too late'], final: true }])
})

it('confirms what a busy link has sent, though it is never silent', async () => {
  const { address, peer } = await scriptedServer((line, from) => line === 'PING' && from.write('PONG\n'))
  const { socket, messages } = client(address, { heartbeat: { ...PING, interval: 50, misses: 1000 } })
  const talker = await peer()
  const chatter = setInterval(() => talker.write('news\n'), 1)
  onTestFinished(() => clearInterval(chatter))
  await socket.opened()
  socket.send('hello')
  expect(socket.stats().inFlight).toBe(1)
  await until(() => socket.stats().inFlight === 0)
  expect(messages).not.toContain('PONG')
})

it('does not let a pong confirm what was sent after its ping', async () => {
  const { address, peer, lines } = await scriptedServer()
  const { socket, undelivered } = client(address, { heartbeat: { ...PING, interval: 10, misses: 10_000 } })
  socket.send('before')
  await until(() => lines[0]?.includes('PING'))
  socket.send('after')
  ;(await peer()).end('PONG\n')
  await until(() => undelivered.length > 0)
  expect(undelivered[0]?.inFlight).toEqual(['after'])
})

it('keeps the latest messages in flight and counts the rest, where nothing confirms them', async () => {
  const { address } = await scriptedServer()
  const { socket, undelivered } = client(address)
  for (const line of numbered(25_000)) socket.send(line)
  await socket.flushed()
  socket.reconnect()
  expect(undelivered).toMatchObject([{ inFlight: numbered(25_000).slice(15_000), inFlightOmitted: 15_000 }])
})

it('resends only what is unacknowledged, in order, ahead of the queue', async () => {
  const { address, peer, lines } = await scriptedServer()
  const { socket, undelivered } = client(address, { ack: { idOf, ackOf: (line) => Number(line) }, closeTimeout: 0 })
  socket.once('lost', () => socket.send('4 d'))
  for (const line of ['1 a', 'no id', '2 b', '3 c']) socket.send(line)
  expect(() => socket.send('1 again')).toThrow('not yet acknowledged')
  await until(() => lines[0]?.length === 4)
  ;(await peer()).end('2\n99\n')
  await until(() => lines[1]?.length === 3)
  expect(lines[1]).toEqual(['1 a', '3 c', '4 d'])
  expect([socket.ack(3), socket.ack(3)]).toEqual([true, false])
  await socket.close()
  expect(undelivered.map(({ inFlight }) => inFlight)).toEqual([['no id'], ['1 a', '4 d']])
})

it('has counted an acknowledgement by the time a listener sees it', async () => {
  const { address, lines } = await scriptedServer((line, peer) => peer.write(`${idOf(line)}\n`))
  const { socket, undelivered } = client(address, { ack: { idOf, ackOf: (line) => line } })
  const waiting: number[] = []
  socket.on('message', () => {
    if (waiting.push(socket.stats().unacknowledged) === 1) socket.send('1 reuses the id')
    else socket.reconnect()
  })
  socket.send('1 first')
  await until(() => waiting.length === 2)
  await socket.close()
  expect([waiting, lines[0], undelivered]).toEqual([[0, 0], ['1 first', '1 reuses the id'], []])
})

it('resumes from a cumulative acknowledgement that comes in the handshake', async () => {
  const { address, lines } = await scriptedServer((line, peer, connection) => {
    if (line === 'resume') peer.write(connection === 0 ? '0\n' : '2\n')
    if (line === '3 reading' && connection === 0) peer.destroy()
  })
  const { socket } = client(address, {
    ack: { idOf, ackOf: (line) => line, cumulative: true },
    closeTimeout: 0,
    handshake({ send, receive }) {
      send('resume')
      return receive()
    },
  })
  for (const line of numbered(3)) socket.send(line)
  await until(() => lines[1]?.length === 2)
  expect(lines[1]).toEqual(['resume', '3 reading'])
})

it('reconnects to resend a message that a live server ignored', async () => {
  const { address } = await scriptedServer((_line, peer, connection) => connection > 0 && peer.write('1\n'))
  const { socket, lost } = client(address, { ack: { idOf, ackOf: (line) => line, timeout: 30 } })
  socket.send('1 a')
  await socket.flushed()
  expect(lost[0]?.reason).toBe('ack-timeout')
})

it('iterates across reconnects, from before the loop began until close', async () => {
  const { address, server } = await scriptedServer()
  let connections = 0
  server.on('connection', (peer) => peer.end(`from ${++connections}\n`))
  const { socket } = quietClient(address)
  await until(() => socket.stats().messagesReceived > 0)
  const messages = []
  for await (const message of socket) if (messages.push(message) === 3) void socket.close()
  expect(messages.slice(0, 3)).toEqual(['from 1', 'from 2', 'from 3'])
})

it('stops reading for a slow loop, loses nothing, and does not blame the peer for the silence', async () => {
  const { address, peer, lines } = await scriptedServer()
  const { socket, lost } = quietClient(address, { heartbeat: { ...PING, interval: 10, misses: 20 } })
  const iterator = socket[Symbol.asyncIterator]()
  ;(await peer()).write(`${numbered(60_000).join('\n')}\n`)
  await until(() => (lines[0]?.length ?? 0) > 25 || lost.length > 0)
  expect(lost).toEqual([])
  expect(socket.stats().messagesReceived).toBeLessThan(20_000)
  let count = 0
  for await (const message of iterator) if (message !== `${++count} reading` || count === 60_000) break
  expect([count, socket.state]).toEqual([60_000, 'open'])
})

it('keeps reading when nobody listens, and tells a late loop what it missed', async () => {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {})
  onTestFinished(() => warn.mockRestore())
  const { address, peer } = await scriptedServer()
  const { socket } = quietClient(address)
  ;(await peer()).write(`${numbered(10_000).join('\n')}\n`)
  await until(() => socket.stats().messagesReceived === 10_000)
  expect((await socket[Symbol.asyncIterator]().next()).value).toBe('5905 reading')
  expect(warn.mock.calls[0]?.[0]).toContain('misses 5904 messages')
})

it('gives no message to a loop that has been left', async () => {
  const { address, peer } = await scriptedServer()
  const { socket } = quietClient(address)
  const left = socket[Symbol.asyncIterator]()
  const pending = left.next()
  await left.return?.()
  ;(await peer()).write('hello\n')
  expect([(await pending).done, (await socket[Symbol.asyncIterator]().next()).value]).toEqual([true, 'hello'])
})

it('delivers the whole frames before an oversized one, then drops the link and says why', async () => {
  const { address, peer } = await scriptedServer()
  const { socket, messages } = client(address, { maxFrameBytes: 8 })
  ;(await peer()).write('fits\nmuch too long')
  const [error] = await once(socket, 'lost')
  expect(error).toMatchObject({
    reason: 'frame-too-large',
    message: expect.stringContaining('maxFrameBytes (8 bytes)'),
  })
  ;(await peer(1)).end('half a')
  expect((await once(socket, 'lost'))[0].message).toContain('in the middle of a frame')
  ;(await peer(2)).write('fresh\n')
  await until(() => messages.length === 2)
  expect(messages).toEqual(['fits', 'fresh'])
})

it('sends no bytes of its own, and bears silence, when TCP has no ping', async () => {
  const { address, peer } = await scriptedServer()
  const { socket, lost } = client(address, { heartbeat: { interval: 5, misses: 1 } })
  await socket.opened()
  await sleep(100)
  expect([(await peer()).bytesRead, lost]).toEqual([0, []])
})

it('can judge a peer by its silence alone', async () => {
  const { address, peer } = await scriptedServer()
  const { socket } = client(address, { heartbeat: { interval: 5, passive: true } })
  expect((await once(socket, 'lost'))[0].reason).toBe('heartbeat')
  expect((await peer()).bytesRead).toBe(0)
})

it('hides a pong on a raw stream only when it answers a ping', async () => {
  const { address, peer } = await scriptedServer((_line, from) => from.write('PONG'))
  const heartbeat = { ping: 'PING\n', pong: 'PONG', misses: 1000 }
  const unasked = client(address, { framing: 'raw', heartbeat: { ...heartbeat, interval: '1h' } })
  ;(await peer()).write('PONG')
  const asked = client(address, { framing: 'raw', heartbeat: { ...heartbeat, interval: 200 } })
  await until(() => unasked.messages.length > 0 && asked.socket.stats().roundTrip !== undefined)
  expect([unasked.messages, asked.messages]).toEqual([[Buffer.from('PONG')], []])
})
