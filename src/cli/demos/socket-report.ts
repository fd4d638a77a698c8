import type { Sample } from '../../drill/series.js'
import { formatDuration } from '../../policy/duration.js'
import type { Report } from '../report/report.js'
import { timeline } from '../report/timeline.js'

export interface SocketEvent {
  readonly at: number
  readonly who: 'server' | 'ridethrough' | 'plain net'
  readonly what: string
}

/** What `--json` prints. Times are in milliseconds. */
export interface SocketDemoResult {
  /** From the freeze until the socket gave the server up. */
  readonly detection: number
  readonly sent: number
  readonly acknowledged: number
  readonly inOrder: boolean
  readonly resent: number
  readonly events: readonly SocketEvent[]
  readonly series: readonly Sample[]
}

const seconds = (at: number): string => `${(at / 1000).toFixed(2)}s`

export function eventLine({ at, who, what }: SocketEvent): string {
  return `${seconds(at).padStart(8)}  ${who.padEnd(11)}  ${what}`
}

export function summary({ detection, sent, acknowledged, inOrder, resent }: SocketDemoResult): string[] {
  const order = inOrder ? 'in order' : 'OUT OF ORDER'
  return [
    `The silent server was noticed after ${formatDuration(detection)}.`,
    `${sent} readings sent, ${acknowledged} acknowledged ${order}, ${sent - acknowledged} lost, ${resent} resends.`,
  ]
}

export function socketReport(result: SocketDemoResult): Report {
  const { events, series } = result
  const faults = events
    .filter(({ who }) => who === 'server')
    .map(({ at, what }) => ({ at, event: `server ${what.split(':')[0]}` }))
  const axes = { perSecond: 'acknowledged a second', latency: 'slowest reading, ms' }
  return {
    title: 'Acknowledged readings through an outage of their server',
    sections: [
      { timeline: timeline([{ name: 'ridethrough', series }], faults, axes), lines: summary(result) },
      { table: [['When', 'Who', 'What'], ...events.map(({ at, who, what }) => [seconds(at), who, what])] },
    ],
  }
}
