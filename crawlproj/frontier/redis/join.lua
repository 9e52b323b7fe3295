#!lua
-- Joins the spider's unfinished crawl, or starts a new one. Returns the crawl's fields.
local prefix, new_id, version, command, layers, group = unpack(ARGV)
local crawl = prefix .. 'crawl'
local state, found_version, found_command, added =
  unpack(redis.call('HMGET', crawl, 'state', 'version', 'command', 'added'))

if found_version and found_version ~= version then
  return redis.call('HGETALL', crawl)
end
-- A worker that is slow to start must not repeat the crawl that its siblings have finished.
local late = group ~= '' and redis.call('HEXISTS', crawl, 'group:' .. group) == 1
local never_began = added == '0' and found_command ~= command
if not state or never_began or (state == 'finished' and not late) then
  redis.call('UNLINK', crawl, prefix .. 'seen', prefix .. 'losses', prefix .. 'aside',
    prefix .. 'spools', prefix .. 'state', prefix .. 'state_changes', prefix .. 'waiters')
  redis.call('HSET', crawl, 'version', version, 'id', new_id, 'state', 'running',
    'command', command, 'layers', layers, 'started', redis.call('TIME')[1],
    'added', 0, 'done', 0, 'items', 0, 'lost', 0, 'rejected', 0)
end
if group ~= '' then
  redis.call('HSET', crawl, 'group:' .. group, 1)
end
return redis.call('HGETALL', crawl)
