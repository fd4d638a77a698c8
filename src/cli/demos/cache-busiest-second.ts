/** The most of the given times that lie within any one second. */
export function busiestSecond(times: readonly number[]): number {
  const sorted = times.toSorted((a, b) => a - b)
  let first = 0
  return sorted.reduce((most, time, index) => {
    while ((sorted[first] as number) <= time - 1000) first++
    return Math.max(most, index - first + 1)
  }, 0)
}
