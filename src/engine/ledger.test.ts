import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, it } from 'vitest'
import { Ledger } from './ledger.js'

/** A ledger with three acknowledged commits on one socket, and a primary that records what it is asked to prune. */
async function threeCommits() {
  const pruned = []
  const link = {
    id: 'a',
    openLedger: async () => ({ usable: true, ledger: 'ledger' }),
    lastMarkers: async () => new Map([['a', 3]]),
    prune: async (_, ranges) => pruned.push(...ranges),
    sweep: async () => false,
  }
  const run = async (job) => job(link)
  const line = { link, run, commits: 0, usedAt: performance.now(), server: 'one' }
  const ledger = new Ledger({ schema: undefined, create: true }, () => {})
  await ledger.open(line)
  for (let count = 0; count < 3; count++) ledger.acknowledge(line, ledger.marker(line))
  const monitor = { run }
  async function failOver() {
    ledger.mayHaveLostCommits()
    ledger.audit({ monitor })
    await nextTurn()
  }
  return { ledger, monitor, pruned, failOver }
}

const FIRST_TWO = { socket: 'a', from: 1, to: 3 }

it('prunes again what a failover may have brought back', async () => {
  const { ledger, monitor, pruned, failOver } = await threeCommits()
  ledger.tidy(monitor, false)
  await nextTurn()
  await failOver()
  ledger.tidy(monitor, true)
  await nextTurn()
  expect(pruned).toEqual([FIRST_TWO, FIRST_TWO])
})

it('goes on pruning though a round on the old primary never ends', async () => {
  const { ledger, monitor, pruned, failOver } = await threeCommits()
  ledger.tidy({ run: () => new Promise(() => {}) }, false)
  await failOver()
  ledger.tidy(monitor, false)
  await nextTurn()
  expect(pruned).toEqual([FIRST_TWO])
})
