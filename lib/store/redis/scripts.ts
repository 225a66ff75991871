/*
 * At `maxmemory`, Redis refuses a script's first write if that could use memory, and no later one. So each script that
 * must work on a full server begins by taking something away. Scores are milliseconds on the server's clock.
 */

const NOW = `
local time = redis.call('time')
local now = time[1] * 1000 + time[2] / 1000`;

const FIRST_IN = `
local function firstIn(due, held)
  local first = math.huge
  for _, key in ipairs({ due, held }) do
    first = math.min(first, tonumber(redis.call('zrange', key, 0, 0, 'WITHSCORES')[2]) or math.huge)
  end
  return first == math.huge and 'Infinity' or tostring(first - now)
end`;

/** KEYS: any. The eviction policy of the node that has it, where there is a memory limit and INFO is allowed. */
export const EVICTION = `
local info = redis.pcall('info', 'memory')
if type(info) ~= 'string' or info:find('maxmemory:0') then return '' end
return info:match('maxmemory_policy:(%S+)') or ''`;

/** KEYS: any. */
export const TIME = `${NOW}
return now`;

/** KEYS: service. ARGV: the identity. */
export const SET_IDENTITY = `
redis.call('del', KEYS[1])
redis.call('set', KEYS[1], ARGV[1])`;

/** KEYS: records, dead, shelf, queues, and then due and held for each queue. ARGV, in fives: see the loop. */
export const WRITE = `${NOW}
for i = 1, #ARGV, 5 do
  local action, id, key, detail, bytes = ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2]), ARGV[i + 3], ARGV[i + 4]
  if action == 'remove' then
    redis.call('hdel', KEYS[1], id)
    if redis.call('zrem', KEYS[key + 1], id) == 0 then redis.call('zrem', KEYS[key], id) end
  elseif action == 'put' then
    if redis.call('hsetnx', KEYS[1], id, bytes) == 1 then redis.call('zadd', KEYS[key], now + detail, id) end
  elseif action == 'unshelve' then
    redis.call('hdel', KEYS[2], id)
    redis.call('hdel', KEYS[3], id)
  elseif action == 'shelve' then
    redis.call('hset', KEYS[2], id, bytes)
    redis.call('hset', KEYS[3], id, detail)
  else
    redis.call('sadd', KEYS[4], id)
  end
end`;

/** KEYS: records, due, held. ARGV: within, count, bytes, lease. Gives when the next is due, and then ids and records. */
export const CLAIM = `${NOW}${FIRST_IN}
local reply, left, room = { '' }, tonumber(ARGV[2]), tonumber(ARGV[3])
for _, source in ipairs({ { KEYS[3], now + math.min(ARGV[1], 0) }, { KEYS[2], now + ARGV[1] } }) do
  for _, id in ipairs(redis.call('zrangebyscore', source[1], '-inf', source[2], 'LIMIT', 0, left)) do
    if room <= 0 then break end
    redis.call('zrem', source[1], id)
    local bytes = redis.call('hget', KEYS[1], id)
    if bytes then
      redis.call('zadd', KEYS[3], now + ARGV[4], id)
      reply[#reply + 1] = id
      reply[#reply + 1] = bytes
      left, room = left - 1, room - #bytes
    end
  end
end
reply[1] = firstIn(KEYS[2], KEYS[3])
return reply`;

/** KEYS: due, held. ARGV: the lease, and then ids. */
export const EXTEND = `${NOW}
local target = ARGV[1] == '0' and KEYS[1] or KEYS[2]
for i = 2, #ARGV do
  if redis.call('zrem', KEYS[2], ARGV[i]) == 1 then redis.call('zadd', target, now + ARGV[1] + i / 1000, ARGV[i]) end
end`;

/** KEYS: queues, and then due and held for each. ARGV: their names. Gives each one's first, waiting and held. */
export const SURVEY = `${NOW}${FIRST_IN}
local reply = {}
for i, name in ipairs(ARGV) do
  local due, held = KEYS[2 * i], KEYS[2 * i + 1]
  local lapsed = redis.call('zcount', held, '-inf', now)
  reply[i] = { firstIn(due, held), redis.call('zcard', due) + lapsed, redis.call('zcard', held) - lapsed }
  if reply[i][1] == 'Infinity' then redis.call('srem', KEYS[1], name) end
end
return reply`;

/** KEYS: a hash. ARGV: bytes, and then ids. Gives the values of as many as fit, with nil for one that is gone. */
export const READ = `
local reply, room = {}, tonumber(ARGV[1])
for i = 2, #ARGV do
  local bytes = redis.call('hget', KEYS[1], ARGV[i])
  reply[i - 1] = bytes
  room = room - (bytes and #bytes or 0)
  if room <= 0 then break end
end
return reply`;

/** KEYS: lives. ARGV: the id, and perhaps a note. Gives each life's id, silence and note. */
export const BEAT = `${NOW}
local note = ARGV[2] or (redis.call('hget', KEYS[1], ARGV[1]) or ''):match(' (.*)') or ''
redis.call('hdel', KEYS[1], ARGV[1])
redis.call('hset', KEYS[1], ARGV[1], string.format('%d %s', now, note))
local lives, reply = redis.call('hgetall', KEYS[1]), {}
for i = 1, #lives, 2 do
  local at, last = lives[i + 1]:match('(%d+) (.*)')
  reply[#reply + 1] = { lives[i], now - at, last }
end
return reply`;

/**
 * KEYS: an owner's hash of release 0.1, the receipt, records, due, queues. ARGV: id, seconds, and unless it is only to be
 * removed its queue and due time. An owner that finds the receipt gives the record up, but may have parked it again first.
 */
export const TAKE_OVER = `${NOW}
local bytes = redis.call('hget', KEYS[1], ARGV[1])
if not bytes then return end
redis.call('hdel', KEYS[1], ARGV[1])
if redis.call('get', KEYS[2]) == 'records' then return end
redis.call('set', KEYS[2], 'records', 'EX', ARGV[2])
if ARGV[3] and redis.call('hsetnx', KEYS[3], ARGV[1], bytes) == 1 then
  redis.call('zadd', KEYS[4], now + ARGV[4], ARGV[1])
  redis.call('sadd', KEYS[5], ARGV[3])
end`;

/** KEYS: owners, an owner's hash. ARGV: the owner, and the mark that it was found with. */
export const UNMARK = `
if redis.call('exists', KEYS[2]) == 0 and redis.call('hget', KEYS[1], ARGV[1]) == ARGV[2] then
  redis.call('hdel', KEYS[1], ARGV[1])
end`;

/** KEYS: dead, shelf. ARGV: ids and summaries. */
export const INDEX = `
for i = 1, #ARGV, 2 do
  redis.call('hdel', KEYS[2], ARGV[i])
  if redis.call('hexists', KEYS[1], ARGV[i]) == 1 then redis.call('hset', KEYS[2], ARGV[i], ARGV[i + 1]) end
end`;

/** KEYS: dead, shelf. ARGV: the cursor, count. Scans the summaries, less those whose letter release 0.1 has removed. */
export const SUMMARIES = `
local scan = redis.call('hscan', KEYS[2], ARGV[1], 'COUNT', ARGV[2])
local fields, page = scan[2], {}
for i = 1, #fields, 2 do
  if redis.call('hexists', KEYS[1], fields[i]) == 1 then
    page[#page + 1] = fields[i]
    page[#page + 1] = fields[i + 1]
  else
    redis.call('hdel', KEYS[2], fields[i])
  end
end
return { scan[1], page, redis.call('hlen', KEYS[1]) - redis.call('hlen', KEYS[2]) }`;
