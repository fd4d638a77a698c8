import type { Backend, Labels } from './instrument.js'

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
      meter[CREATORS[kind]](name, { description: help, unit }).addCallback(async (result) => {
        for (const { labels, value } of await collect()) result.observe(value, labels)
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
