-- Creates the group, unless it exists. Returns whether it did.
-- ARGV[2]: JSON of start (absent for the end), is_start_clamped, birth, lifetime and tombstone.
local request = cjson.decode(ARGV[2])
if find_group(source) then return 0 end

bypass_memory_limit()
-- A stream with no group may be a new one under the same key.
if redis.call('EXISTS', source) == 0 or not redis.call('XINFO', 'GROUPS', source)[1] then
  redis.call('UNLINK', trimmed)
end
redis.call('UNLINK', key_prefix .. 'chunks', key_prefix .. 'failures')
redis.call('XGROUP', 'CREATE', source, group, 0, 'MKSTREAM')
local stream = describe_stream()
local start = request.start or stream.last
-- A stream that has not reached `start` has been recreated, so all of it is unread.
if is_before(stream.last, start) then start = request.is_start_clamped and stream.last or '0-0' end
set_cursor(start, stream)
reset_checkpoint(stream)

redis.call('HSET', state, 'version', VERSION, 'group', group, 'token', request.birth, 'birth', request.birth)
redis.call('HDEL', state, 'skipped', 'skipped-in', 'first', 'owner', 'retained-from', 'reset', 'catalog', 'revision',
  'replay-end', 'follow-ups')
redis.call('HSET', state, 'start', start, 'start-epoch', get_epoch())
for name, record in pairs(load_members()) do
  record.deadline = math.min(record.deadline, now)
  save_member(name, record)
end
sweep_members(request.tombstone)
expire_instance_groups(request.lifetime)
return 1
