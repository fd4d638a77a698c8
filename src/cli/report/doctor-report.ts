import type { Diagnosis, Level } from '../../doctor/finding.js'
import { figure, type Report } from './report.js'

const HEADINGS: Readonly<Record<Level, string>> = {
  problem: 'Problems',
  warning: 'Warnings',
  unknown: 'Could not be checked',
  ok: 'In order',
}

export function doctorReport({ system, nodes, findings }: Diagnosis): Report {
  const rows = nodes.map(({ address, role, lag, version }) => [
    address,
    role,
    lag === null ? '-' : `${figure(lag)} s`,
    version ?? '-',
  ])
  return {
    title: system,
    sections: [
      { table: [['Node', 'Role', 'Lag', 'Version'], ...rows] },
      ...Object.entries(HEADINGS).map(([level, heading]) => ({
        heading,
        lines: findings
          .filter((finding) => finding.level === level)
          .flatMap(({ check, message, action }) => [`${check}: ${message}`, ...(action ? [`  -> ${action}`] : [])]),
      })),
    ],
  }
}
