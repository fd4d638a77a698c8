import type { Sample } from '../../drill/series.js'
import type { Timeline } from './report.js'

/** Throughput and latency of several clients, with events marked. */
export function timeline(
  clients: readonly { readonly name: string; readonly series: readonly Sample[] }[],
  events: readonly { readonly at: number; readonly event: string }[],
  axes: Timeline['axes'] = { perSecond: 'writes a second', latency: 'slowest write, ms' },
): Timeline {
  return {
    axes,
    series: clients.map(({ name, series }) => ({
      label: name,
      // The last step is cut short, which would make its rate leap.
      points: series.slice(0, -1).map(({ at, perSecond, worstLatency }) => ({
        at: at / 1000,
        perSecond: Math.round(perSecond),
        latency: worstLatency && Number(worstLatency.toPrecision(3)),
      })),
    })),
    marks: events.map(({ at, event }) => ({ label: event, at: at / 1000 })),
  }
}
