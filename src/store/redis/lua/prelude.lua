-- The clock, ids and replies, for every script that needs them.

local MAX_ID = '18446744073709551615-18446744073709551615'

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Whether id `a` is less than id `b`. Lua's numbers are too small to hold them.
local function is_before(a, b)
  local a1, a2 = string.match(a, '(%d+)-(%d+)')
  local b1, b2 = string.match(b, '(%d+)-(%d+)')
  if a1 == b1 then a1, b1 = a2, b2 end
  if #a1 ~= #b1 then return #a1 < #b1 end
  return a1 < b1
end

-- The lesser of two ids. `b` may be false.
local function min_id(a, b)
  return b and is_before(b, a) and b or a
end

local function to_map(list)
  local map = {}
  for i = 1, #list, 2 do map[list[i]] = list[i + 1] end
  return map
end
