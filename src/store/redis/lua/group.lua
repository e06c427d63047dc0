-- The prelude of every script that operates on a group. Requires prelude.lua.
--
-- KEYS: source stream, state, members, log, retry stream, delay set, dead letters, the stream's
--       per-instance groups, its trim record, and a key that never exists. The last one makes a
--       cluster reject the script while the slot is migrating, when only some of the keys may be
--       on this node.
-- ARGV[1]: the group's name.
local source, state, members, log, retry, delayed, dead, instances, trimmed = unpack(KEYS, 1, 9)
local group = ARGV[1]
local VERSION = 1
-- `unpack` fails, or on 6.2 crashes, at about 8,000 values.
local CHUNK = 1000

-- A member's record has deadline, confirmed, batch, view, refuses_seeks, healthy, idle_in,
-- counts_acks, left, taken and swept.
local function load_member(name)
  local record = redis.call('HGET', members, name)
  return record and cjson.decode(record)
end

local function save_member(name, record)
  redis.call('HSET', members, name, cjson.encode(record))
end

local function is_live(record)
  return record and record.deadline > now
end

local function get_token()
  return redis.call('HGET', state, 'token') or ''
end

-- Returns the reason to reject a step of member `name` under `token`, or nil and its record.
local function check_fence(name, token)
  local record = load_member(name)
  if not is_live(record) then return 'gone' end
  if get_token() ~= token then return 'stale' end
  return nil, record
end

-- A server that is out of memory checks only a script's first write. This write adds no data, and
-- lets leases and seeks continue, without which no client could drain or trim.
local function bypass_memory_limit()
  redis.call('HDEL', state, '')
end

-- Stores the earliest entry that the seek of `epoch` dropped, for undo.
local function record_dropped(epoch, id)
  local known = redis.call('HGET', state, 'dropped-' .. epoch)
  if not known or is_before(id, known) then redis.call('HSET', state, 'dropped-' .. epoch, id) end
end

-- Counts entries that have left the pending list of `key`, for losses.lua.
local function count_acks(key, count)
  if key == source and count > 0 then
    redis.call('HSET', state, 'acked', string.format('%d', count + (redis.call('HGET', state, 'acked') or 0)))
  end
end

-- Appends an entry whose names and values are packed, each after its length.
local function append_packed(key, packed)
  local fields, offset = {}, 1
  while offset <= #packed do
    fields[#fields + 1], offset = struct.unpack('<I4c0', packed, offset)
  end
  redis.call('XADD', key, '*', unpack(fields))
end

-- Milliseconds until the next delayed retry is due.
local function get_next_due()
  local first = redis.call('ZRANGE', delayed, 0, 0, 'WITHSCORES')
  return first[2] and math.max(first[2] - now, 0)
end
