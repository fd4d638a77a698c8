import calculateSlot from 'cluster-key-slot'
import { expect, it, onTestFinished } from 'vitest'
import { Keys, RATE_ANCHOR } from '../../src/cache/redis/keys.js'
import { MAX_PENDING } from '../../src/cache/redis/outbox.js'
import { startRedisCluster } from '../../src/lab/redis-cluster.js'
import { waitUntil } from '../../src/lab/wait.js'
import { away, keys, openPair, synced, WATCHFUL } from './helpers.js'

it('applies every delete while a slot changes hands', async () => {
  const cluster = await startRedisCluster({ shards: 2, replicas: 0 })
  onTestFinished(() => cluster.stop())
  const [writer, reader] = await openPair({ redis: cluster.options, heartbeat: 300 }, { memory: false })
  const all = keys(100)
  await Promise.all(all.map((key) => writer.set(key, 'old')))

  // With this slot gone, each shard finds itself on the other's node, and its journal names keys that are elsewhere.
  const slot = calculateSlot(RATE_ANCHOR)
  const from = await cluster.primaryOf(slot)
  const [to = from] = cluster.nodes.filter((node) => node !== from)
  const [fromId, toId] = [await from.command('CLUSTER', 'MYID'), await to.command('CLUSTER', 'MYID')]
  await to.command('CLUSTER', 'SETSLOT', slot, 'IMPORTING', fromId)
  await from.command('CLUSTER', 'SETSLOT', slot, 'MIGRATING', toId)
  await Promise.all(all.slice(0, 50).map((key) => writer.delete(key)))
  const moving = (await from.command('CLUSTER', 'GETKEYSINSLOT', slot, 100)).split('\n')
  await from.command('MIGRATE', to.host, to.port, '', 0, 10_000, 'KEYS', ...moving)
  for (const node of [to, from]) await node.command('CLUSTER', 'SETSLOT', slot, 'NODE', toId)
  await Promise.all(all.slice(50).map((key) => writer.delete(key)))

  await waitUntil('the new map', () =>
    [writer, reader].every((cache) => cache.stats().redis[0]?.node.endsWith(`:${to.port}`)),
  )
  await synced(writer, reader)
  expect(await reader.getMany(all)).toEqual(all.map(() => undefined))
  expect(await writer.set('after', 1)).toEqual({ pending: false })
  expect(await reader.get('after')).toBe(1)
})

it("invalidates a tag on other shards too when its own shard's backlog overflows", async () => {
  const cluster = await startRedisCluster({ shards: 2, replicas: 0, nodeTimeout: 60_000 })
  onTestFinished(() => cluster.stop())
  const names = new Keys('shop')
  const [writer, reader] = await openPair({ redis: cluster.options, prefix: 'shop', ...WATCHFUL }, { memory: false })
  const ofTag = await cluster.primaryOf(calculateSlot(names.tag('t')))
  let key = 'k'
  while ((await cluster.primaryOf(calculateSlot(names.value(key)))) === ofTag) key += 'k'
  await waitUntil('the value to be shared', async () => {
    await writer.set(key, 'old', { tags: ['t'] })
    return (await reader.get(key)) === 'old'
  })

  ofTag.freeze()
  await away(writer)
  await writer.invalidateTag('t')
  // The brace ends the part of the name that is hashed, so all of these are in the tag's slot.
  for (const other of keys(MAX_PENDING, 't}')) await writer.delete(other)
  ofTag.thaw()
  await synced(writer, reader)
  expect(await reader.get(key)).toBeUndefined()
})
