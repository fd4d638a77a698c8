import fc from 'fast-check'
import { PROFILE_NAMES, type ProfileName, predictRecovery, profileDeadline, type Range } from 'ridethrough/rto'
import { describe, expect, it } from 'vitest'
import { percentiles } from '../../src/rto/percentiles.js'

const triple = ({ best, average, worst }: Range) => [best, average, worst]

const anySettings = fc.record({
  ttl: fc.integer({ min: 1, max: 300 }),
  loop_wait: fc.integer({ min: 0, max: 60 }),
  retry_timeout: fc.integer({ min: 0, max: 100 }),
  primary_start_timeout: fc.integer({ min: 0, max: 400 }),
  inter: fc.constantFrom(0.05, 0.5, 1, 3, 10),
  fastinter: fc.constantFrom(0.05, 0.5, 1, 3),
  downinter: fc.constantFrom(0.05, 1, 5, 30),
  rise: fc.integer({ min: 1, max: 5 }),
  fall: fc.integer({ min: 1, max: 5 }),
})

describe('the budget', () => {
  it.each<[ProfileName, number[][], number[], number]>([
    [
      'fast',
      [
        [15, 17.5, 20],
        [0, 2.5, 5],
        [0.1, 0.3, 0.5],
        [0.5, 0.7, 1],
        [1, 1, 2],
      ],
      [17, 22, 29],
      80,
    ],
    [
      'norm',
      [
        [25, 27.5, 30],
        [0, 2.5, 5],
        [0.1, 0.3, 0.5],
        [0.5, 0.7, 1],
        [2, 2, 4],
      ],
      [28, 33, 41],
      83,
    ],
    [
      'safe',
      [
        [50, 55, 60],
        [0, 5, 10],
        [0.2, 0.5, 1],
        [0.5, 0.7, 1],
        [2, 2, 6],
      ],
      [53, 63, 78],
      87,
    ],
    [
      'wide',
      [
        [90, 105, 120],
        [0, 15, 30],
        [0.5, 1, 2],
        [0.5, 0.7, 1],
        [6, 6, 15],
      ],
      [97, 128, 168],
      82,
    ],
  ])('reproduces the published figures of %s', async (profile, phases, total, share) => {
    const { passive, partition } = (await predictRecovery({ profile })).budget
    expect(passive.phases.map(triple)).toEqual(phases)
    expect(triple(passive).map(Math.round)).toEqual(total)
    expect(Math.round((passive.phases[0]?.share ?? 0) * 100)).toBe(share)
    expect(partition).toEqual(passive)
  })

  it('follows the published formulas for a crash and a switchover', async () => {
    const { crash, switchover } = (await predictRecovery({ profile: 'wide' })).budget
    expect(triple(crash)).toEqual([4.1, 132.5, 166])
    expect(triple(switchover)).toEqual([4, 7.5, 12])
  })

  it("is the same for a profile's values as for its name", async () => {
    for (const profile of PROFILE_NAMES) {
      const named = await predictRecovery({ profile })
      expect((await predictRecovery({ settings: named.settings })).budget).toEqual(named.budget)
    }
  })
})

describe('the expected time', () => {
  it('takes HAProxy out for a direct client, and counts downinter, which the budget leaves out', async () => {
    const { expected, budget, worst } = await predictRecovery({ profile: 'fast', settings: { downinter: 20 } })
    expect(expected.passive.average - expected.passive.direct.average).toBeCloseTo(10.5)
    expect(budget.passive.worst).toBe(28.5)
    expect(worst).toBeGreaterThan(40)
  })

  it('has the percentiles of known distributions', () => {
    expect(percentiles([[10, 20]])).toEqual({ p50: 15, p90: 19, p99: 19.9 })
    // Two equal spreads make a triangle.
    expect(
      percentiles([
        [0, 1],
        [0, 1],
        [3, 3],
      ]).p90,
    ).toBeCloseTo(5 - Math.sqrt(0.2), 2)
    expect(percentiles([[2, 2]]).p99).toBe(2)
  })

  it('is ordered, adds up, and ends before the deadline, whatever the settings', async () => {
    const property = fc.asyncProperty(anySettings, async (given) => {
      const { budget, expected, deadline, settings } = await predictRecovery({ settings: given })
      expect(settings.loop_wait + 2 * settings.retry_timeout).toBeLessThanOrEqual(settings.ttl)
      for (const { best, average, worst, phases } of [...Object.values(budget), ...Object.values(expected)]) {
        expect([best, average, worst]).toEqual([best, average, worst].sort((a, b) => a - b))
        expect(phases.reduce((sum, phase) => sum + phase.share, 0)).toBeCloseTo(1)
        expect(worst).toBeLessThan(Number.parseInt(deadline, 10))
      }
      for (const { average, worst, percentiles } of Object.values(expected)) {
        expect(percentiles.p50).toBeCloseTo(average, 0)
        expect(percentiles.p99).toBeLessThanOrEqual(worst)
      }
    })
    await fc.assert(property, { seed: 1, numRuns: 60 })
  })
})

describe("Patroni's corrections", () => {
  it.each([
    [
      [10, 2, 2],
      [20, 2, 3],
      ['ttl', 'retry_timeout'],
    ],
    [[30, 15, 10], [30, 10, 10], ['loop_wait']],
    [
      [30, 10, 30],
      [30, 1, 14],
      ['loop_wait', 'retry_timeout'],
    ],
    [[30, 10, 10], [30, 10, 10], []],
  ])('turn %j into %j, and are reported', async ([ttl, loop_wait, retry_timeout], effective, changed) => {
    const { settings, adjusted, notes } = await predictRecovery({ settings: { ttl, loop_wait, retry_timeout } })
    expect([settings.ttl, settings.loop_wait, settings.retry_timeout]).toEqual(effective)
    expect(adjusted).toEqual(changed)
    expect(notes).toEqual(changed.map((name) => expect.stringContaining(`change ${name} from`)))
  })
})

describe('a target', () => {
  it('is met at the worst case exactly, and missed just under it', async () => {
    expect((await predictRecovery({ profile: 'fast', target: '29s' })).target).toMatchObject({ met: true })
    expect((await predictRecovery({ profile: 'fast', target: '28.9s' })).target).toMatchObject({ met: false })
  })

  it('changes only the crash timeout when only a crash misses it', async () => {
    const { target } = await predictRecovery({ target: '60s' })
    expect(target?.proposal?.changes).toEqual({ primary_start_timeout: 33 })
    expect(target?.proposal?.tolerance).toMatchObject({ before: { crashRecovery: 300 }, after: { crashRecovery: 33 } })
  })

  it('gets changes that Patroni accepts as they are and that meet it, unless it is under the floor', async () => {
    const property = fc.asyncProperty(
      anySettings,
      fc.integer({ min: 20_000, max: 70_000 }),
      async (settings, target) => {
        const verdict = (await predictRecovery({ settings, target })).target
        if (!verdict || verdict.met) return
        expect(verdict.proposal === undefined).toBe(target / 1000 < verdict.floor)
        if (!verdict.proposal) return
        const after = await predictRecovery({ settings: { ...settings, ...verdict.proposal.changes }, target })
        expect(after).toMatchObject({ settings: verdict.proposal.settings, adjusted: [], target: { met: true } })
      },
    )
    await fc.assert(property, { seed: 2, numRuns: 150 })
  })
})

it("turns a profile's name into a deadline, and no other word", () => {
  expect(PROFILE_NAMES.map(profileDeadline)).toEqual([35_000, 45_000, 90_000, 185_000])
  expect(['30s', 'toString', ''].map(profileDeadline)).toEqual([undefined, undefined, undefined])
})

it.each([
  [{ profile: 'quick' }, /profile must be one of/],
  [{ setings: {} }, /setings is not an option/],
  [{ settings: { ttl: 20.5 } }, /settings.ttl must be a whole number/],
  [{ settings: { rise: 0 } }, /settings.rise/],
  [{ backend: 'writer' }, /backend needs haproxy/],
])('refuses %j by name', async (options, message) => {
  await expect(predictRecovery(options as never)).rejects.toThrow(message)
})
