-- Functions that describe a stream. Requires prelude.lua.

-- The first id, last id and length of the stream at `key`. From 7.0 also what has been removed.
local function read_stream_info(key)
  local info = to_map(redis.call('XINFO', 'STREAM', key))
  return {
    first = info['first-entry'] and info['first-entry'][1] or nil,
    last = info['last-generated-id'],
    length = info['length'],
    removed = info['entries-added'] and info['entries-added'] - info['length'] or nil,
    max_deleted = info['max-deleted-entry-id'],
  }
end

local function is_before_first(cursor, stream)
  return not stream.first or is_before(cursor, stream.first)
end

-- 6.2 does not count removals, so cuestream records its own trims at `key`. No group needed the
-- entries from `from` up to `before`, and `first` was the oldest that was left.
local function load_trim_record(key, stream)
  local stored = not stream.removed and redis.call('HGET', key, 'record')
  local record = stored and cjson.decode(stored)
  -- Otherwise it is of an earlier stream under the same key.
  return record and not is_before(stream.last, record.last) and record or nil
end
