-- Adds a member, and retires the one that it replaces. Returns JSON, 'stale' or 'gone'.
-- ARGV[2]: JSON of member, lease, since, lifetime, tombstone, healthy, view, refuses_seeks,
--          projection, untracked_count, defers_losses, retained_from, resume_after, replaces and
--          successor.
local request = cjson.decode(ARGV[2])
if not find_group(source) then return 'gone' end

bypass_memory_limit()
if not find_group(retry) then redis.call('XGROUP', 'CREATE', retry, group, 0, 'MKSTREAM') end
request.had_lapsed = request.lifetime and request.replaces and not is_live(load_member(request.replaces.names[1]))
local kept = {}
if request.replaces then kept = retire_members(request.replaces, request.successor) end
if not kept then return 'stale' end
-- No pending list shows that an untracked entry's commands have failed.
for _, entry in ipairs(request.lifetime and request.replaces and redis.call('HKEYS', key_prefix .. 'failures') or {}) do
  if string.sub(entry, 1, 1) ~= 'r' then
    kept.source = kept.source or {}
    table.insert(kept.source, entry)
  end
end
if request.resume_after then rewind_untracked(request) end

local epoch = get_epoch()
wake_members(sweep_members(request.tombstone), epoch)
redis.call('XGROUP', 'CREATE', key_prefix .. 'wake-' .. request.member, group, '$', 'MKSTREAM')
save_member(request.member, {
  deadline = now + request.lease, confirmed = epoch, batch = 0, counts_acks = true,
  view = request.view, refuses_seeks = request.refuses_seeks, healthy = request.healthy,
})
redis.call('HSET', state, 'version', VERSION, 'group', group, 'view', request.view and 1 or 0)
if not request.projection then
  redis.call('HDEL', state, 'projection')
else
  redis.call('HSET', state, 'projection', request.projection)
  if not redis.call('HGET', state, 'retained-from') then redis.call('HSET', state, 'retained-from', '0-0') end
end
if not (request.projection or request.lifetime) then redis.call('HDEL', state, 'retained-from') end
save_retained_from(request)
expire_instance_groups(request.lifetime)

-- The retirement may have removed pending entries that were trimmed.
local reply = describe_group(find_group(source), load_members(), request, true)
reply.kept = kept
return cjson.encode(reply)
