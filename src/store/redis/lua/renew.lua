-- Extends a lease that has not ended. Returns JSON, or 'gone'.
-- ARGV[2]: JSON of member, lease, since, lifetime, tombstone, healthy, idle_in, bid, untracked_count,
--          defers_losses and retained_from.
local request = cjson.decode(ARGV[2])
local record, info = load_member(request.member), find_group(source)
if not is_live(record) or not info then return 'gone' end

bypass_memory_limit()
record.deadline, record.healthy, record.idle_in = now + request.lease, request.healthy, request.idle_in
save_member(request.member, record)
local records = sweep_members(request.tombstone)
if request.bid and not is_live(records[redis.call('HGET', state, 'owner')]) then
  redis.call('HSET', state, 'owner', request.member)
  -- The new owner recovers the pending entries of earlier owners, even if they rejoin.
  for name, other in pairs(records) do
    if not is_live(other) and not other.taken then
      other.taken = true
      save_member(name, other)
    end
  end
end
save_retained_from(request)
expire_instance_groups(request.lifetime)
return cjson.encode(describe_group(info, records, request, true))
