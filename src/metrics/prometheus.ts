import { createRequire } from 'node:module'
import type { Backend, Labels, Observed, Timed } from './instrument.js'

/** A prom-client `Registry`. Spelled out so that these types do not need the optional package. */
export interface PrometheusRegistry {
  registerMetric(metric: never): void
}

const UNIT_SUFFIXES: Readonly<Record<string, string>> = { s: '_seconds', By: '_bytes', 1: '_ratio' }

const underscored = (name: string): string => name.replaceAll('.', '_')

/** As OpenTelemetry's specification translates it, so that one dashboard serves both libraries. */
function prometheusName(instrument: Observed<never> | Timed<never>): string {
  const total = 'kind' in instrument && instrument.kind === 'counter' ? '_total' : ''
  return underscored(instrument.name) + (UNIT_SUFFIXES[instrument.unit] ?? '') + total
}

function prometheusLabels(labels: Labels): Labels {
  return Object.fromEntries(Object.entries(labels).map(([name, value]) => [underscored(name), value]))
}

export function prometheusBackend(registry: PrometheusRegistry): Backend {
  const { Counter, Gauge, Histogram }: typeof import('prom-client') = createRequire(import.meta.url)('prom-client')
  const describe = (instrument: Observed<never> | Timed<never>, labelNames: readonly string[]) => ({
    name: prometheusName(instrument),
    help: instrument.help,
    labelNames: labelNames.map(underscored),
    registers: [registry as import('prom-client').Registry],
  })
  return {
    observe(instrument, labelNames, collect) {
      const metric = new (instrument.kind === 'counter' ? Counter : Gauge)({
        ...describe(instrument, labelNames),
        // How prom-client merges the workers of a Node.js cluster.
        aggregator: instrument.kind === 'gauge' ? 'average' : 'sum',
        async collect(): Promise<void> {
          const samples = await collect()
          metric.reset()
          for (const { labels, value } of samples) metric.inc(prometheusLabels(labels), value)
        },
      })
    },
    histogram(instrument, labelNames) {
      const metric = new Histogram({ ...describe(instrument, labelNames), buckets: [...instrument.buckets] })
      return (given) => {
        const labels = prometheusLabels(given)
        metric.zero(labels)
        return { record: metric.labels(labels).observe, remove: () => metric.remove(labels) }
      }
    },
  }
}
