-- Reads a view's registration. Returns JSON, or 'gone'.
-- KEYS[11]: its chunks.
local info = find_group(source)
if not info then return 'gone' end
local catalog, revision, birth, first = unpack(redis.call('HMGET', state, 'catalog', 'revision', 'birth', 'first'))
local group_state = describe_group(info, {}, {}, false)
-- 6.2 does not count removals, but a changed first entry shows them.
if group_state.stream.first and not first and not group_state.stream.removed then
  bypass_memory_limit()
  redis.call('HSET', state, 'first', group_state.stream.first)
end
return cjson.encode({
  group_state = group_state,
  catalog = catalog or nil,
  revision = revision or birth or '',
  -- The ACL of a view without snapshots need not permit HLEN.
  chunk_count = redis.call('EXISTS', KEYS[11]) == 1 and redis.call('HLEN', KEYS[11]) or 0,
})
