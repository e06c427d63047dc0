-- Replaces the catalog of a view's registration, and moves its cursor. Returns 'done', 'stale' or
-- 'gone'.
-- KEYS[11]: its chunks.
-- KEYS[12]: the members of the fence's group, if there is a fence.
-- ARGV[2]: JSON of follows, revision, catalog, cursor, max_first, fence (group, member and position)
--          and chunks (prefix and count).
local request, info = cjson.decode(ARGV[2]), find_group(source)
if not info then return 'gone' end
local revision, birth = unpack(redis.call('HMGET', state, 'revision', 'birth'))
if revision == request.revision then return 'done' end
if (revision or birth or '') ~= request.follows then return 'stale' end

local stream, fence = describe_stream(), request.fence
if request.max_first and is_before_first(request.max_first, stream) then return 'stale' end
if fence then
  local record, reader = redis.call('HGET', KEYS[12], fence.member), find_group(source, fence.group)
  if not (record and is_live(cjson.decode(record)) and reader) then return 'gone' end
  if is_before(reader['last-delivered-id'], fence.position) then return 'gone' end
end
for index = 1, request.chunks and request.chunks.count or 0 do
  if redis.call('HEXISTS', KEYS[11], request.chunks.prefix .. (index - 1)) == 0 then return 'gone' end
end

bypass_memory_limit()
if request.cursor ~= info['last-delivered-id'] then set_cursor(request.cursor, stream) end
redis.call('HSET', state, 'catalog', request.catalog, 'revision', request.revision)
return 'done'
