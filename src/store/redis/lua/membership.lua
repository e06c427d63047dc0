-- Functions for the scripts that inspect the whole group or change its members. Requires group.lua
-- and stream.lua.
local key_prefix = string.sub(state, 1, -#'state' - 1)

local version = tonumber(redis.call('HGET', state, 'version') or VERSION)
if version > VERSION then
  return redis.error_reply('TOONEW the group is stored in format ' .. version ..
    ', and this release knows only ' .. VERSION .. '; upgrade cuestream')
end

-- The row of XINFO GROUPS for the stream at `key`, of this group or of the group `name`.
local function find_group(key, name)
  if redis.call('EXISTS', key) == 0 then return nil end
  for _, row in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    if row[2] == (name or group) then return to_map(row) end
  end
end

local function load_members()
  local records = to_map(redis.call('HGETALL', members))
  for name, record in pairs(records) do records[name] = cjson.decode(record) end
  return records
end

local function get_epoch()
  return tonumber(redis.call('HGET', state, 'epoch') or 0)
end

local function describe_stream()
  local stream = read_stream_info(source)
  stream.trim_record = load_trim_record(trimmed, stream)
  return stream
end

-- How many entries were ever added up to `cursor`, if it is at either end of the stream.
local function count_entries_read(cursor, stream)
  return stream.removed and (cursor == stream.last and stream.removed + stream.length
    or is_before_first(cursor, stream) and stream.removed)
end

-- Moves the cursor. Redis computes the lag from ENTRIESREAD, and losses.lua the trimmed entries.
local function set_cursor(cursor, stream, entries_read)
  entries_read = count_entries_read(cursor, stream) or entries_read
  if entries_read then
    redis.call('XGROUP', 'SETID', source, group, cursor, 'ENTRIESREAD', entries_read)
  else
    redis.call('XGROUP', 'SETID', source, group, cursor)
  end
end

-- The ids after `after` that are pending in `key` with `consumer`.
local function list_pending_ids(key, consumer, after)
  local ids = {}
  while after and after ~= MAX_ID do
    local rows = redis.call('XPENDING', key, group, '(' .. after, '+', CHUNK, consumer)
    for _, row in ipairs(rows) do ids[#ids + 1] = row[1] end
    after = #rows == CHUNK and ids[#ids]
  end
  return ids
end

-- Makes `consumer` the holder of `ids`, with any further XCLAIM options. Returns the ids that it
-- now holds: from 7.0 the server drops those that have been trimmed.
local function transfer_pending(key, consumer, ids, ...)
  local transferred = {}
  for first = 1, #ids, CHUNK do
    local arguments = { unpack(ids, first, math.min(first + CHUNK - 1, #ids)) }
    for _, option in ipairs({ 'JUSTID', ... }) do arguments[#arguments + 1] = option end
    for _, id in ipairs(redis.call('XCLAIM', key, group, consumer, 0, unpack(arguments))) do
      transferred[#transferred + 1] = id
    end
  end
  count_acks(key, #ids - #transferred)
  return transferred
end

-- Sends `epoch` to every live member, which ends its blocked read.
local function wake_members(records, epoch)
  for name, record in pairs(records) do
    if is_live(record) then
      local key = key_prefix .. 'wake-' .. name
      local last = redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
      if last then redis.call('XACK', key, group, last[1]) end
      redis.call('XADD', key, 'NOMKSTREAM', 'MAXLEN', 1, '*', 'epoch', epoch)
    end
  end
end

-- Makes a member's reads fail, a blocked one included. On 6.2 the key must outlive the script.
local function destroy_wake_group(key, name)
  if redis.call('EXISTS', key) == 1 then
    redis.call('XGROUP', 'DESTROY', key, name)
    redis.call('PEXPIRE', key, 1000)
  end
end

-- Fences members whose lease has expired, and removes those with no pending entries. Their records
-- are retained for `tombstone` milliseconds, for seeks that wait for their confirmation.
local function sweep_members(tombstone)
  local records = load_members()
  for name, record in pairs(records) do
    if not is_live(record) then
      if not record.swept then
        destroy_wake_group(key_prefix .. 'wake-' .. name, group)
        record.swept = true
        save_member(name, record)
      end
      local has_pending = false
      for _, key in ipairs({ source, retry }) do
        local rows = redis.pcall('XPENDING', key, group, '-', '+', 1, name)
        if rows[1] then
          has_pending = true
        elseif not rows.err then
          redis.call('XGROUP', 'DELCONSUMER', key, group, name)
        end
      end
      if not has_pending and record.deadline + tombstone < now then
        redis.call('HDEL', members, name)
        records[name] = nil
      end
    end
  end
  return records
end

-- Removes the group `name`, whose keys begin with `prefix`.
local function destroy_group(name, prefix)
  for _, member in ipairs(redis.call('HKEYS', prefix .. 'members')) do
    destroy_wake_group(prefix .. 'wake-' .. member, name)
  end
  if redis.call('EXISTS', source) == 1 then redis.call('XGROUP', 'DESTROY', source, name) end
  for _, suffix in ipairs({ 'state', 'members', 'log', 'retry', 'delayed', 'dead', 'purged', 'chunks', 'failures' }) do
    redis.call('UNLINK', prefix .. suffix)
  end
  redis.call('ZREM', instances, prefix)
end

-- Stores the first id that trimming must keep. A member that has missed a seek may have an outdated one.
local function save_retained_from(request)
  if request.retained_from and (request.since or get_epoch()) == get_epoch() then
    redis.call('HSET', state, 'retained-from', request.retained_from)
  end
end

-- Extends a per-instance group by `lifetime` milliseconds, and removes a few that have expired.
local function expire_instance_groups(lifetime)
  if lifetime then redis.call('ZADD', instances, now + lifetime, key_prefix) end
  for _, prefix in ipairs(redis.call('ZRANGEBYSCORE', instances, 0, now, 'LIMIT', 0, 4)) do
    destroy_group(redis.call('HGET', prefix .. 'state', 'group') or '\0', prefix)
  end
end
