import { PATRONI_SETTINGS } from './profiles.js'
import { attempt, ConfigError, type Findings, type Readings, type TextFile, type Value } from './reading.js'
import { YamlNode } from './yaml-file.js'

/** Keys that only a node's own patroni.yml has. */
const LOCAL_KEYS = ['bootstrap', 'scope', 'restapi', 'etcd', 'etcd3', 'consul', 'zookeeper', 'kubernetes', 'raft']
const FORMER_NAME = 'master_start_timeout'
const TIMING_KEYS = [...PATRONI_SETTINGS, FORMER_NAME]
const DYNAMIC_KEYS = [...TIMING_KEYS, 'maximum_lag_on_failover', 'synchronous_mode', 'failsafe_mode', 'slots', 'pause']

function looksDynamic(root: YamlNode): boolean {
  const keys = root.entries.map(({ key }) => key)
  return (
    keys.some((key) => DYNAMIC_KEYS.includes(key) || key === '<<') ||
    (root.isMap && keys.every((key) => key === 'postgresql'))
  )
}

/** Finds the map that holds the cluster's dynamic configuration, if the file has one. */
function dynamicSection(file: TextFile, notes: string[]): YamlNode | undefined {
  const root = YamlNode.parse(file, notes)
  if (!root.entries.some(({ key }) => LOCAL_KEYS.includes(key))) {
    if (looksDynamic(root)) return root
    throw new ConfigError(`${file.name} is neither a patroni.yml nor the output of \`patronictl show-config\``)
  }
  const bootstrap = root.get('bootstrap')
  for (const stray of [...root.entries, ...(bootstrap?.entries ?? [])]) {
    if (TIMING_KEYS.includes(stray.key))
      notes.push(`${stray.where}: Patroni ignores ${stray.key} outside bootstrap.dcs.`)
  }
  const dcs = bootstrap?.get('dcs')
  const unread = [bootstrap, dcs].find((section) => section?.isText)
  if (unread) throw unread.error('must be a map of settings. If it is a template, give the rendered file')
  const advice = "Give `patronictl show-config` or the REST API's URL for the live values."
  notes.push(
    dcs
      ? `${dcs.where}: Patroni reads bootstrap.dcs only when the cluster first starts. ${advice}`
      : `${file.name} has no bootstrap.dcs, so these are Patroni's defaults. ${advice}`,
  )
  return dcs
}

/** Reads a patroni.yml, the output of `patronictl show-config`, or the REST API's `/config`. */
export function readPatroni(file: TextFile): Findings {
  const notes: string[] = []
  const section = dynamicSection(file, notes)
  const readings: Readings = {}

  const seconds = (node: YamlNode): Value => {
    const value = node.integer
    if (value < 0) throw node.error(`must not be negative, got ${value}`)
    if (value !== Number(node.value))
      notes.push(`${node.where}: Patroni cuts ${node.key} from ${node.value} to ${value}.`)
    return { value, source: node.where }
  }
  const find = (name: string): YamlNode | undefined => {
    const node = section?.get(name)
    if (name !== 'primary_start_timeout') return node
    const former = section?.entries.find(({ key }) => key === FORMER_NAME)
    if (node && former) notes.push(`${former.where}: Patroni ignores ${FORMER_NAME}, because ${name} is set.`)
    return node ?? section?.get(FORMER_NAME)
  }
  for (const name of PATRONI_SETTINGS) {
    readings[name] = attempt(() => {
      const node = find(name)
      return node && seconds(node)
    })
  }

  const pause = section?.entries.find(({ key }) => key === 'pause')
  if (pause && attempt(() => pause.value) === true) {
    notes.push(`${pause.where}: the cluster is paused, so nothing fails over until \`patronictl resume\`.`)
  }
  return { readings, notes }
}
