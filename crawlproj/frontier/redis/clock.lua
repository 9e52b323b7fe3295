#!lua
-- A host's turn, by Redis's clock. Times are in milliseconds. Returns how long to wait,
-- or -1 if the turn is taken and leaves no gap before the next.
local host = KEYS[1]
local action, amount, slow, slow_for = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local fields = redis.call('HMGET', host, 'next', 'slow', 'slow_until')
local next_turn, slow_until = tonumber(fields[1] or 0), tonumber(fields[3] or 0)

if action == 'take' then
  if now < next_turn then
    return math.ceil(next_turn - now)
  end
  if now < slow_until then
    amount = math.max(amount, tonumber(fields[2]))
  end
  redis.call('HSET', host, 'gap', amount)
elseif slow > 0 then
  slow_until = now + amount + slow_for
  redis.call('HSET', host, 'slow', slow, 'slow_until', slow_until)
end
next_turn = math.max(next_turn, now + amount)
redis.call('HSET', host, 'next', next_turn)
redis.call('PEXPIREAT', host, math.ceil(math.max(next_turn, slow_until)) + 60000)
return amount == 0 and -1 or 0
