// No script writes a value unless it holds the key's lease, and an invalidation only deletes. So any command may
// arrive late, or twice, and still cannot bring an old value back.
import { createHash } from 'node:crypto'
import { FORMAT } from '../entry.js'

/** Starts a message that names a lease that has ended. Any other message is a `Target`. */
export const WAKE = 'w'
export const MAX_HISTORY = 10_000
const DAY = 86_400_000
/** A process that falls silent keeps its share of the rate this long, since it may be cut off and still loading. */
const MEMBER_TTL = 60_000

export interface Script {
  readonly source: string
  readonly sha: string
}

/**
 * Wraps `body` in a loop, so that one call serves a whole batch. Each command from Lua costs about as much as its work,
 * so what can be asked of the whole batch at once goes `before` or `after` the loop.
 */
function script(
  keys: readonly string[],
  args: readonly string[],
  body: string,
  { before = '', after = '' } = {},
): Script {
  const values = [...keys.map((_, i) => `KEYS[k+${i + 1}]`), ...args.map((_, i) => `ARGV[a+${i + 1}]`)]
  const source = `
local channel, sender, leaseTtl = ARGV[1], ARGV[2], ARGV[3]
local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000 + time[2] / 1000
end
local function column(place)
  local keys = {}
  for i = 1, #KEYS / ${keys.length} do keys[i] = KEYS[(i - 1) * ${keys.length} + place] end
  return unpack(keys)
end
local function holds(held, token)
  return held == token or held == token .. '+', held ~= token
end
local function enrol(members, now, pledgedUntil)
  -- After a deletion, Redis lets a script write even when memory is full.
  redis.call('ZREMRANGEBYSCORE', members, '-inf', now - ${MEMBER_TTL})
  redis.call('ZADD', members, math.max(now - 1, tonumber(pledgedUntil), tonumber(redis.call('ZSCORE', members, sender)) or 0), sender)
end
${before}
local function run(row, ${[...keys, ...args].join(', ')})${body}
end
local replies = {}
for i = 0, #KEYS / ${keys.length} - 1 do
  local k, a = i * ${keys.length}, 3 + i * ${args.length}
  replies[i + 1] = run(i + 1, ${values.join(', ')})
end
${after}
return replies`
  return { source, sha: createHash('sha1').update(source).digest('hex') }
}

export const CLAIMS = ['won', 'changed', 'busy', 'failed'] as const

export const SCRIPTS = {
  /** Answers with an index into CLAIMS. A lease is its holder's token, then `+` if anyone waits; or `!` after a failure. */
  claim: script(
    ['value', 'lease'],
    ['token', 'seen'],
    `
  local head = anyValue and redis.pcall('GETRANGE', value, 0, 40)
  local id = type(head) == 'string' and string.match(head, '^%["${FORMAT}","([0-9a-z]+)"')
  if id and id ~= seen then return 1 end
  if redis.call('SET', lease, token, 'NX', 'PX', leaseTtl) then return 0 end
  local held = redis.pcall('GET', lease)
  if type(held) ~= 'string' or redis.call('PTTL', lease) < 0 then
    redis.call('SET', lease, token, 'PX', leaseTtl)
    return 0
  end
  if held == '!' then return 3 end
  if string.sub(held, -1) ~= '+' then redis.call('APPEND', lease, '+') end
  return 2`,
    { before: `local anyValue = redis.call('EXISTS', column(1)) > 0` },
  ),
  renew: script(
    ['lease'],
    ['token'],
    `
  return holds(redis.pcall('GET', lease), token) and redis.call('PEXPIRE', lease, leaseTtl) or 0`,
  ),
  store: script(
    ['value', 'lease'],
    ['token', 'ttl', 'text'],
    `
  local held, awaited = holds(leases[row], token)
  if not held then return 0 end
  if ttl == '' then redis.call('SET', value, text) else redis.call('SET', value, text, 'PX', ttl) end
  ended[#ended + 1] = lease
  if awaited then redis.call('PUBLISH', channel, sender .. '${WAKE}' .. lease) end
  return 1`,
    {
      before: `local leases, ended = redis.call('MGET', column(2)), {}`,
      after: `if #ended > 0 then redis.call('DEL', unpack(ended)) end`,
    },
  ),
  release: script(
    ['lease'],
    ['token', 'failedFor'],
    `
  local held, awaited = holds(redis.pcall('GET', lease), token)
  if not held then return 0 end
  redis.call('DEL', lease)
  if failedFor ~= '0' then redis.call('SET', lease, '!', 'PX', failedFor) end
  if awaited then redis.call('PUBLISH', channel, sender .. '${WAKE}' .. lease) end
  return 1`,
  ),
  /** With a token, it is the first half of a set. */
  invalidate: script(
    ['value', 'lease'],
    ['target', 'token'],
    `
  redis.call('UNLINK', value, lease)
  if token ~= '' then redis.call('SET', lease, token, 'PX', leaseTtl) end
  redis.call('PUBLISH', channel, sender .. target)
  return 1`,
  ),
  /** A tag's version is random, so an entry cannot match a tag that was deleted, evicted or flushed. */
  stamp: script(
    ['tag'],
    ['fresh', 'ttl'],
    `
  local version = redis.pcall('GET', tag)
  if type(version) ~= 'string' or not string.match(version, '^[0-9a-z]+$') then
    if ttl == '' then redis.call('SET', tag, fresh) else redis.call('SET', tag, fresh, 'PX', ttl) end
    return fresh
  end
  local left = redis.call('PTTL', tag)
  if ttl == '' then redis.call('PERSIST', tag)
  elseif left >= 0 and left < tonumber(ttl) then redis.call('PEXPIRE', tag, ttl) end
  return version`,
  ),
  /** Keeps the first invalidations since Redis was last empty, for processes that have yet to reconnect. */
  record: script(
    ['history'],
    ['target'],
    `
  local length = redis.call('LLEN', history)
  if length >= ${MAX_HISTORY} then return length end
  -- Redis lets a script that has already written go on when memory is full.
  redis.call('LTRIM', history, 0, -1)
  return redis.call('RPUSH', history, target)`,
  ),
  /** A member's score is the end of its pledge. The bucket holds the shares of those whose pledges still run. */
  takePermits: script(
    ['bucket', 'members'],
    ['wanted', 'spare', 'perSecond', 'burst', 'fleetSize', 'idle', 'pledgedUntil'],
    `
  local now = clock()
  enrol(members, now, pledgedUntil)
  local pledged = math.max(1, redis.call('ZCOUNT', members, now, '+inf'))
  local share = pledged / math.max(tonumber(fleetSize), redis.call('ZCARD', members))
  local state = redis.call('HMGET', bucket, 'permits', 'at')
  -- A missing bucket may have been spent and flushed, so it holds only what built up since the caller last asked.
  local elapsed = state[2] and math.max(0, now - state[2]) or idle
  local permits = math.min(math.max(1, burst * share), (state[1] or 0) + elapsed * share * perSecond / 1000)
  local granted = math.min(tonumber(wanted), math.floor(permits))
  -- Spare permits may go unused, so they come only from a bucket that nobody is waiting on.
  granted = granted + math.max(0, math.min(tonumber(spare), math.floor(permits - granted - 0.75 * burst * share)))
  redis.call('HSET', bucket, 'permits', permits - granted, 'at', now)
  redis.call('PEXPIRE', bucket, ${DAY})
  return granted`,
  ),
  /** What a new link needs in order to tell what Redis lost, and what it missed itself if the history covers that. */
  join: script(
    ['fleet', 'mark', 'history'],
    ['knownBirth'],
    `
  local birth = tonumber(redis.call('HGET', fleet, 'birth')) or 0
  local emptied = knownBirth ~= '0' and (birth == 0 or birth > tonumber(knownBirth))
  local covered = knownBirth ~= '0' and (emptied or birth == tonumber(knownBirth)) and redis.call('LLEN', history) < ${MAX_HISTORY}
  return { emptied and 1 or 0, tonumber(redis.call('GET', mark)) or 0, covered and redis.call('LRANGE', history, 0, -1) }`,
  ),
  beat: script(
    ['fleet', 'mark', 'history', 'members'],
    ['position', 'sentAt', 'pledgedUntil', 'formerEnd', 'givenAt', 'degradeUntil'],
    `
  local now = math.floor(clock())
  enrol(members, now, pledgedUntil)
  redis.call('SET', mark, position, 'PX', ${DAY})
  redis.call('HSETNX', fleet, 'birth', now)
  redis.call('TOUCH', history)
  local state = redis.call('HMGET', fleet, 'birth', 'givenAt', 'until', 'formerEnd')
  if formerEnd - (state[4] or 0) > 0 then redis.call('HSET', fleet, 'formerEnd', formerEnd) end
  local newer = givenAt - (state[2] or 0)
  if newer > 0 or (newer == 0 and degradeUntil - (state[3] or 0) > 0) then
    redis.call('HSET', fleet, 'givenAt', givenAt, 'until', degradeUntil)
  end
  redis.call('PUBLISH', channel .. ':' .. sender, sentAt)
  return { now, state[1], redis.call('ZCARD', members), state[4] or 0, state[2] or 0, state[3] or 0 }`,
  ),
  leave: script(
    ['mark', 'members'],
    [],
    `
  redis.call('DEL', mark)
  return redis.call('ZREM', members, sender)`,
  ),
} as const
