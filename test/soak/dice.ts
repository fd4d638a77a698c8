import { createHash } from 'node:crypto'

/** Random choices that depend on the seed alone. */
export function dice(seed: string | number) {
  let draws = 0
  const draw = () => createHash('sha256').update(`${seed}:${draws++}`).digest().readUInt32BE() / 2 ** 32
  const between = (low: number, high: number) => low + Math.floor(draw() * (high - low + 1))
  return {
    between,
    chance: (share: number) => draw() < share,
    pick: <T>(list: readonly T[]) => list[between(0, list.length - 1)],
    shuffle: <T>(list: readonly T[]) =>
      list
        .map((item) => ({ item, place: draw() }))
        .sort((a, b) => a.place - b.place)
        .map(({ item }) => item),
  }
}

export type Dice = ReturnType<typeof dice>
