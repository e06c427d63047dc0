-- Retires a member, and wakes the others. Returns 'done', 'stale' or 'gone'.
-- ARGV[2]: JSON of replaces, successor and tombstone.
local request = cjson.decode(ARGV[2])
if not find_group(source) or not find_group(retry) then return 'gone' end

bypass_memory_limit()
if not retire_members(request.replaces, request.successor) then return 'stale' end
wake_members(sweep_members(request.tombstone), get_epoch())
return 'done'
