// Values travel as JSON. One that JSON would change is "rich": each array in it then starts with a type code.
import { types } from 'node:util'
import { CacheInputError } from './errors.js'

const MAX_DEPTH = 200

export interface EncodedValue {
  readonly json: string
  readonly rich: boolean
  /** The cache's own copy: what `reviveValue` will make of `json` in another process. */
  readonly copy: unknown
}

type Fields = Record<string, unknown>

export function encodeValue(value: unknown, maxBytes: number): EncodedValue {
  const plain = copyIfJson(value, 0)
  const rich = plain === undefined
  const json = JSON.stringify(rich ? pack(value, 0) : plain)
  if (json.length * 3 > maxBytes && Buffer.byteLength(json) > maxBytes) {
    throw new CacheInputError(`the value takes ${Buffer.byteLength(json)} bytes, and maxValueBytes is ${maxBytes}`)
  }
  return { json, rich, copy: rich ? unpack(JSON.parse(json)) : plain }
}

/** Turns parsed JSON into the cache's own copy of a value. Each part is frozen unless it holds something mutable. */
export function reviveValue(parsed: unknown, rich: boolean): unknown {
  if (rich) return unpack(parsed)
  if (typeof parsed === 'object' && parsed !== null) freezeAll(parsed)
  return parsed
}

/** What a caller gets. Freezing does not protect a Date, Buffer, Map or Set, so they and their holders are copied. */
export function handOut(value: unknown): unknown {
  if (typeof value !== 'object' || Object.isFrozen(value)) return value
  if (value instanceof Date) return new Date(value.getTime())
  if (Array.isArray(value)) return Object.freeze(value.map(handOut))
  if (value instanceof Uint8Array) return Buffer.isBuffer(value) ? Buffer.from(value) : value.slice()
  if (value instanceof Map) return new Map(Array.from(value, ([key, item]) => [handOut(key), handOut(item)]))
  if (value instanceof Set) return new Set(Array.from(value, handOut))
  return Object.freeze(mapFields(value as Fields, handOut))
}

/** Holds for objects of another realm too, as under Jest. */
function isPlain(value: object): value is Fields {
  const prototype = Object.getPrototypeOf(value)
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null
}

function isJsonNumber(value: number): boolean {
  return Number.isFinite(value) && !Object.is(value, -0)
}

/** A frozen copy, or `undefined` if JSON would not give the same. */
function copyIfJson(value: unknown, depth: number): unknown {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value
  if (typeof value === 'number') return isJsonNumber(value) ? value : undefined
  if (typeof value !== 'object' || depth > MAX_DEPTH) return undefined
  if (Array.isArray(value)) {
    const items = []
    for (const item of value) {
      const copy = copyIfJson(item, depth + 1)
      if (copy === undefined) return undefined
      items.push(copy)
    }
    return Object.freeze(items)
  }
  if (!isPlain(value)) return undefined
  const fields: Fields = {}
  for (const key in value) {
    const copy = copyIfJson(value[key], depth + 1)
    if (copy === undefined || key === '__proto__') return undefined
    fields[key] = copy
  }
  return Object.freeze(fields)
}

function mapFields(value: Fields, change: (field: unknown) => unknown): Fields {
  // Spreading first makes a field named __proto__ an own one, which assignment then respects.
  const copy = { ...value }
  for (const key of Object.keys(copy)) copy[key] = change(copy[key])
  return copy
}

function pack(value: unknown, depth: number): unknown {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value
  if (value === undefined) return ['U']
  if (typeof value === 'bigint') return ['I', String(value)]
  if (typeof value === 'number') return isJsonNumber(value) ? value : ['N', value === 0 ? '-0' : String(value)]
  if (typeof value !== 'object') throw unsupported(`a ${typeof value}`)
  if (depth > MAX_DEPTH) throw new CacheInputError(`the value is circular, or more than ${MAX_DEPTH} levels deep`)
  const packItem = (item: unknown): unknown => pack(item, depth + 1)
  if (Array.isArray(value)) return ['A', Array.from(value, packItem)]
  if (isPlain(value)) return mapFields(value, packItem)
  if (types.isDate(value)) return ['D', value.getTime()]
  if (types.isUint8Array(value)) return [Buffer.isBuffer(value) ? 'B' : 'Y', Buffer.from(value).toString('base64')]
  if (types.isMap(value)) return ['M', Array.from(value, (pair) => pair.map(packItem))]
  if (types.isSet(value)) return ['S', Array.from(value, packItem)]
  throw unsupported(`an instance of ${value.constructor?.name}`)
}

function unsupported(what: string): CacheInputError {
  return new CacheInputError(`the value holds ${what}, which would not come back as it went in. Cache plain data.`)
}

function unpack(packed: unknown): unknown {
  if (typeof packed !== 'object' || packed === null) return packed
  if (!Array.isArray(packed)) return freezeIfImmutable(mapFields(packed as Fields, unpack))
  const [code, data] = packed
  switch (code) {
    case 'U':
      return undefined
    case 'I':
      return BigInt(data)
    case 'N':
      return Number(data)
    case 'A':
      return freezeIfImmutable(data.map(unpack))
    case 'D':
      return new Date(data ?? Number.NaN)
    case 'B':
      return Buffer.from(data, 'base64')
    case 'Y':
      return new Uint8Array(Buffer.from(data, 'base64'))
    case 'M':
      return new Map(data.map((pair: unknown[]) => pair.map(unpack)))
    case 'S':
      return new Set(data.map(unpack))
    default:
      throw new TypeError('unknown type code')
  }
}

function freezeIfImmutable(holder: object): object {
  return Object.values(holder).every(Object.isFrozen) ? Object.freeze(holder) : holder
}

function freezeAll(value: object): void {
  if (Array.isArray(value)) {
    for (const item of value) if (typeof item === 'object' && item !== null) freezeAll(item)
  } else {
    for (const key in value) {
      const field = (value as Fields)[key]
      if (typeof field === 'object' && field !== null) freezeAll(field)
    }
  }
  Object.freeze(value)
}
