-- A worker's one call: it hands in its outbox, renews its leases and takes new ones, atomically.
-- ARGV holds the key prefix, the worker's state as JSON, and then its outbox as (verb, a, b).
-- A queued request is "<id> <score> <JSON>". Times are in milliseconds, by Redis's clock.
local prefix, worker = ARGV[1], cjson.decode(ARGV[2])
local crawl, queue, hosts = prefix .. 'crawl', prefix .. 'requests', prefix .. 'hosts'
local leases, leased, deaths = prefix .. 'leases', prefix .. 'leased', prefix .. 'deaths'
local suspects, result_key = prefix .. 'suspects', prefix .. 'result:' .. worker.crawl
local waiters, values, changes = prefix .. 'waiters', prefix .. 'state', prefix .. 'state_changes'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local id, state, layers, added = unpack(redis.call('HMGET', crawl, 'id', 'state', 'layers', 'added'))
if id ~= worker.crawl or state ~= 'running' then
  local result = redis.call('GET', result_key)
  return result and {'finished', result} or {'gone'}
end
local seen = seen_filter(prefix, cjson.decode(layers), tonumber(added))

local function enqueue(key, request)
  redis.call('ZADD', key, string.match(request, '^%S+ (%S+)'), request)
end

local function release(request_id)
  local request = redis.call('HGET', leased, request_id)
  redis.call('HDEL', leased, request_id)
  redis.call('ZREM', leases, request_id)
  return request
end

-- The requests of a worker that dies are all under suspicion, but one at most is to blame.
-- So after a second death each is tried alone.
local function requeue(request_id, request)
  local died = tonumber(redis.call('HGET', deaths, request_id) or 0)
  if died >= worker.most_deaths then
    redis.call('HDEL', deaths, request_id)
    redis.call('RPUSH', prefix .. 'aside', request)
  else
    enqueue(died >= 2 and suspects or queue, request)
  end
end

local filtered, verbs = 0, {}

function verbs.push(digest, request)
  if digest ~= '' and seen.has(digest) then
    filtered = filtered + 1
    return
  end
  enqueue(queue, request) -- First, since a script that fails keeps its earlier writes.
  if digest ~= '' then seen.add(digest) end
end

function verbs.ack(request_id)
  if release(request_id) then redis.call('HINCRBY', crawl, 'done', 1) end
  redis.call('HDEL', deaths, request_id)
end

function verbs.give_back(request_id)
  local request = release(request_id)
  if request then requeue(request_id, request) end
end

function verbs.wait(request_id, host)
  local request = release(request_id)
  if request and tonumber(redis.call('HGET', deaths, request_id) or 0) >= 2 then
    enqueue(suspects, request)
  elseif request then
    enqueue(prefix .. 'waiting:' .. host, request)
    redis.call('ZADD', hosts, 'NX', now, host)
  end
end

function verbs.state(name, value)
  redis.call('HSET', values, name, value)
  redis.call('ZADD', changes, redis.call('HINCRBY', crawl, 'state_version', 1), name)
end

function verbs.count(field, amount) redis.call('HINCRBY', crawl, field, amount) end
function verbs.spool(spool) redis.call('SADD', prefix .. 'spools', spool) end
function verbs.loss(message)
  redis.call('RPUSH', prefix .. 'losses', message)
  redis.call('LTRIM', prefix .. 'losses', 0, 9)
end

for i = 3, #ARGV, 3 do verbs[ARGV[i]](ARGV[i + 1], ARGV[i + 2]) end
redis.call('HSET', crawl, 'added', seen.added)

-- After an outage every lease looks dead, though its worker may be about to reconnect.
local renewed = worker.reconnected and redis.call('ZRANGE', leases, 0, -1) or worker.held
for _, request_id in ipairs(renewed) do
  redis.call('ZADD', leases, 'XX', 'GT', now + worker.lease, request_id)
end
for _, request_id in ipairs(redis.call('ZRANGE', leases, 0, now, 'BYSCORE', 'LIMIT', 0, 500)) do
  redis.call('HINCRBY', deaths, request_id, 1)
  verbs.give_back(request_id)
end

local taken = {}

local function take(key, most)
  local popped = most > 0 and redis.call('ZPOPMIN', key, most) or {}
  for i = 1, #popped, 2 do
    local request_id = string.match(popped[i], '^%S+')
    redis.call('HSET', leased, request_id, popped[i])
    redis.call('ZADD', leases, now + worker.lease, request_id)
    taken[#taken + 1] = popped[i]
  end
  return #popped / 2
end

local function take_waiting(host)
  local fields = redis.call('HMGET', worker.clock_prefix .. host, 'next', 'gap')
  local due, gap = tonumber(fields[1] or 0), tonumber(fields[2] or 0)
  local key = prefix .. 'waiting:' .. host
  if due <= now then
    local best = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
    if best then -- Requests of a higher priority go first, though they have not waited.
      take(queue, math.min(redis.call('ZCOUNT', queue, '-inf', '(' .. best), worker.want - #taken))
    end
    local room = math.min(worker.room[host] or worker.usual_room, worker.want - #taken)
    local number = take(key, gap > 0 and math.min(room, 1) or room)
    -- Give that request the time to take the host's turn before offering the next.
    due = now + (number > 0 and math.min(gap, worker.offer) or 0)
  end
  if redis.call('EXISTS', key) == 1 then
    redis.call('ZADD', hosts, due, host)
  else
    redis.call('ZREM', hosts, host)
  end
end

local alone = worker.want > 0 and #worker.held == 0 and take(suspects, 1) == 1
if not alone and worker.want > 0 then
  for _, host in ipairs(redis.call('ZRANGE', hosts, 0, now, 'BYSCORE', 'LIMIT', 0, 100)) do
    take_waiting(host)
  end
  take(queue, worker.want - #taken)
end

-- A spider that waits for more work keeps the crawl open for as long as its worker lives.
redis.call('ZADD', waiters, worker.waiting and now + worker.lease or 0, worker.name)
redis.call('ZREMRANGEBYSCORE', waiters, 0, now)
local drained = redis.call('EXISTS', queue, hosts, leases, suspects) == 0

if worker.idle and drained and redis.call('EXISTS', waiters) == 0 then
  local aside = prefix .. 'aside'
  local result = cjson.encode({
    added = seen.added,
    items = tonumber(redis.call('HGET', crawl, 'items')),
    rejected = tonumber(redis.call('HGET', crawl, 'rejected')),
    lost = tonumber(redis.call('HGET', crawl, 'lost')) + redis.call('LLEN', aside),
    losses = redis.call('LRANGE', prefix .. 'losses', 0, -1),
    aside = redis.call('LRANGE', aside, 0, 9),
    spools = redis.call('SMEMBERS', prefix .. 'spools'),
  })
  -- The other workers find it under the crawl's id, even if a new crawl has begun by then.
  redis.call('SET', result_key, result, 'EX', 86400)
  redis.call('HSET', crawl, 'state', 'finished')
  redis.call('UNLINK', deaths, values, changes)
  seen.drop()
  return {'finished', result}
end

local due = redis.call('ZRANGE', hosts, 0, 0, 'WITHSCORES')[2]
local queued = redis.call('ZCARD', queue)
for _, host in ipairs(redis.call('ZRANGE', hosts, 0, 15)) do
  queued = queued + redis.call('ZCARD', prefix .. 'waiting:' .. host)
end
local new_state = {tonumber(redis.call('HGET', crawl, 'state_version') or 0)}
for _, name in ipairs(redis.call('ZRANGE', changes, '(' .. worker.state, '+inf', 'BYSCORE')) do
  new_state[#new_state + 1] = name
  new_state[#new_state + 1] = redis.call('HGET', values, name)
end
return {'running', taken, alone and 1 or 0, due and math.ceil(due - now) or 1000, filtered,
  queued, drained and 1 or 0, new_state}
