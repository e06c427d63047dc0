-- Removes some of the oldest entries that no group needs. Returns JSON of removed_count, last and
-- holds, or 'stale' if the stream has a group that the caller did not list.
-- KEYS: the stream, its per-instance groups, its trim record, a key that never exists (see
--       group.lua), and then the state and members of each group.
-- ARGV[1]: JSON of groups (their names), keep_from, min_entries, min_age, ignores_groups, limit,
--          instance_lifetime and tombstone.
local source, instances, trimmed = unpack(KEYS, 1, 3)
local request = cjson.decode(ARGV[1])
if redis.call('EXISTS', source) == 0 then return '{}' end

local function increment(digits)
  local head, digit, nines = string.match('0' .. digits, '^(%d*)([0-8])(9*)$')
  return (string.gsub(head .. (digit + 1) .. string.rep('0', #nines), '^0+', ''))
end

local function get_next_id(id)
  if id == MAX_ID then return id end
  local millis, sequence = string.match(id, '(%d+)-(%d+)')
  if sequence == '18446744073709551615' then return increment(millis) .. '-0' end
  return millis .. '-' .. increment(sequence)
end

-- Whether it is a private group whose lease has expired. One that nobody has joined yet gets time to.
local function is_abandoned(state, members)
  local expiry = redis.call('ZSCORE', instances, string.sub(state, 1, -#'state' - 1))
  if not expiry then return false, false end
  local records = to_map(redis.call('HGETALL', members))
  for _, record in pairs(records) do
    if cjson.decode(record).deadline > now then return false, true end
  end
  return next(records) ~= nil or expiry - request.instance_lifetime + request.tombstone < now, true
end

local key_indexes, holds, keep_from = {}, {}, request.keep_from
for i, name in ipairs(request.groups) do key_indexes[name] = 3 + 2 * i end
for _, row in ipairs(request.ignores_groups and {} or redis.call('XINFO', 'GROUPS', source)) do
  local info, index = to_map(row), key_indexes[row[2]]
  if not index then return 'stale' end
  local is_dead, is_private = is_abandoned(KEYS[index], KEYS[index + 1])
  if not is_dead then
    local view, retained_from = unpack(redis.call('HMGET', KEYS[index], 'view', 'retained-from'))
    local oldest = info.pending > 0 and redis.call('XPENDING', source, info.name, '-', '+', 1)[1][1]
    local from = min_id(min_id(get_next_id(info['last-delivered-id']), oldest), retained_from)
    if view == '1' and not (is_private and retained_from) then from = '0-0' end
    holds[#holds + 1] = { group = info.name, from = from, is_view = view == '1' }
    keep_from = min_id(keep_from, from)
  end
end
if request.min_age then
  keep_from = min_id(keep_from, string.format('%d-0', math.max(now - request.min_age, 0)))
end

local stream, removed_count = read_stream_info(source), 0
local limit = math.min(request.limit, stream.length - request.min_entries)
if limit > 0 and is_before(stream.first, keep_from) then
  removed_count = redis.call('XTRIM', source, 'MINID', '~', keep_from, 'LIMIT', limit)
  if removed_count == 0 then
    -- Less than one node is left. An exact MINID on 6.2 compares ids wrongly within a node and
    -- removes newer entries, so the rest is removed by length.
    local count = #redis.call('XRANGE', source, '-', '(' .. keep_from, 'COUNT', math.min(limit, 100))
    removed_count = redis.call('XTRIM', source, 'MAXLEN', stream.length - count)
  end
  if not stream.removed then
    local previous, first = load_trim_record(trimmed, stream), read_stream_info(source).first
    local before = first or get_next_id(stream.last)
    local is_continuous = previous and (previous.first or stream.first) == stream.first
    local from = request.ignores_groups and before or is_continuous and previous.from or stream.first
    local record = { from = from, before = before, first = first, last = stream.last }
    redis.call('HSET', trimmed, 'record', cjson.encode(record))
  end
end
return cjson.encode({ removed_count = removed_count, last = stream.last, holds = holds[1] and holds or nil })
