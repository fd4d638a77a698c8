import type { Backend, Labels, Sample } from './instrument.js'

interface Description {
  description: string
  unit: string
  advice?: { explicitBucketBoundaries: number[] }
}

type CreateObservable = (
  name: string,
  options: Description,
) => { addCallback(callback: (result: { observe(value: number, attributes: Labels): void }) => Promise<void>): void }

/** An OpenTelemetry `Meter`. Spelled out so that these types do not need the optional package. */
export interface OpenTelemetryMeter {
  createObservableCounter: CreateObservable
  createObservableUpDownCounter: CreateObservable
  createObservableGauge: CreateObservable
  createHistogram(name: string, options: Description): { record(value: number, attributes: Labels): void }
}

const CREATORS = {
  counter: 'createObservableCounter',
  level: 'createObservableUpDownCounter',
  gauge: 'createObservableGauge',
} as const

export function openTelemetryBackend(meter: OpenTelemetryMeter): Backend {
  return {
    observe({ kind, name, unit, help }, _labelNames, collect) {
      let previous: Sample[] = []
      meter[CREATORS[kind]](name, { description: help, unit }).addCallback(async (result) => {
        const samples = await collect()
        // The SDK repeats the last value of a series for ever, so a source that has gone must end at zero.
        const current = new Set(samples.map(({ labels }) => JSON.stringify(labels)))
        for (const { labels } of previous) if (!current.has(JSON.stringify(labels))) result.observe(0, labels)
        for (const { labels, value } of samples) result.observe(value, labels)
        if (kind === 'level') previous = samples
      })
    },
    histogram({ name, unit, help, buckets }) {
      const advice = { explicitBucketBoundaries: [...buckets] }
      const histogram = meter.createHistogram(name, { description: help, unit, advice })
      // OpenTelemetry has no way to remove a series.
      return (labels) => ({ record: (value) => histogram.record(value, labels), remove: () => {} })
    },
  }
}
