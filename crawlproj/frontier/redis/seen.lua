-- The duplicate filter: an exact set, or a Bloom filter that grows in layers.
-- A part of exchange.lua. `layers` is empty, or lists {capacity, error rate, bits, hashes}.
local function seen_filter(prefix, layers, added)
  local filter = {added = added}

  local function position(digest, bits)
    local a, b, c = struct.unpack('>I6I6I6', digest)
    a, b, c = a % bits, b % bits, c % bits
    return function(i) return (a + i * b + i * i * c) % bits end -- Stays under 2^53.
  end

  local function in_layer(index, digest)
    local at = position(digest, layers[index][3])
    for i = 0, layers[index][4] - 1 do
      if redis.call('GETBIT', prefix .. 'bloom:' .. index, at(i)) == 0 then return false end
    end
    return true
  end

  -- The layer that the next URL goes to, and whether it is the first there.
  local function current()
    local before = 0
    for index, layer in ipairs(layers) do
      if filter.added < before + layer[1] then return index, filter.added == before end
      before = before + layer[1]
    end
    return #layers, false
  end

  function filter.has(digest)
    if #layers == 0 then return redis.call('SISMEMBER', prefix .. 'seen', digest) == 1 end
    for index = current(), 1, -1 do
      if in_layer(index, digest) then return true end
    end
    return false
  end

  function filter.add(digest)
    if #layers == 0 then
      redis.call('SADD', prefix .. 'seen', digest)
    else
      local index, first = current()
      local key, bits = prefix .. 'bloom:' .. index, layers[index][3]
      -- A string that grows bit by bit is given spare memory.
      if first then redis.call('SETBIT', key, bits - 1, 0) end
      local at, sets = position(digest, bits), {}
      for i = 0, layers[index][4] - 1 do
        for _, word in ipairs({'SET', 'u1', at(i), 1}) do sets[#sets + 1] = word end
      end
      redis.call('BITFIELD', key, unpack(sets))
    end
    filter.added = filter.added + 1
  end

  function filter.drop()
    redis.call('UNLINK', prefix .. 'seen')
    for index = 1, #layers do redis.call('UNLINK', prefix .. 'bloom:' .. index) end
  end

  return filter
end
