import { type Spread, sum } from './model.js'

export interface Percentiles {
  readonly p50: number
  readonly p90: number
  readonly p99: number
}

const STEPS = 4000

/** Blurs a histogram with an even spread of `width` steps, by a running sum. */
function blur(mass: Float64Array, width: number): Float64Array {
  const blurred = new Float64Array(mass.length + width)
  let window = 0
  for (let step = 0; step < blurred.length; step++) {
    window += (mass[step] ?? 0) - (mass[step - width - 1] ?? 0)
    blurred[step] = window / (width + 1)
  }
  return blurred
}

/** Percentiles of a sum of independent, evenly spread delays, to about a thousandth of its range. */
export function percentiles(spreads: readonly Spread[]): Percentiles {
  const least = sum(spreads.map(([low]) => low))
  const range = sum(spreads.map(([low, high]) => high - low))
  const widths = spreads.map(([low, high]) => Math.floor(((high - low) / (range || 1)) * STEPS))
  const mass = widths.reduce(blur, Float64Array.of(1))
  const at = (share: number): number => {
    let below = 0
    const step = mass.findIndex((part) => {
      below += part
      return below >= share
    })
    return Number((least + (step / STEPS) * range).toFixed(3))
  }
  return { p50: at(0.5), p90: at(0.9), p99: at(0.99) }
}
