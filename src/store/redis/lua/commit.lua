-- Commits a seek, a pause or a resume. Returns JSON of its log entry, 'stale' or 'gone'.
-- ARGV[2]: JSON of epoch (the new one), token, follows, action, target, entries_read, planned_first,
--          reset_generation, replay, by, log_length and tombstone.
local request = cjson.decode(ARGV[2])
local epoch, action = request.epoch, cjson.decode(request.action)
local function find_logged_change()
  local row = redis.call('XRANGE', log, epoch, epoch)[1]
  return row and describe_change(row)
end

if get_token() ~= request.follows or get_epoch() ~= epoch - 1 then
  local change = find_logged_change()
  return change and change.token == request.token and cjson.encode(change) or 'stale'
end
local info = find_group(source)
if not info then return 'gone' end

bypass_memory_limit()
-- A log outlives its state only if that key was deleted. XADD would then reject this epoch.
if redis.call('XRANGE', log, epoch, '+', 'COUNT', 1)[1] then redis.call('UNLINK', log) end
local records, live = sweep_members(request.tombstone), {}
local from = info['last-delivered-id']
local to, first_unacked = from, ''

if action.action == 'seek' then
  local stream = describe_stream()
  to = is_before(stream.last, request.target) and stream.last or request.target
  if action.rewind_only and is_before(from, to) then to = from end
  -- A private group's untracked entries are in no pending list.
  local oldest_pending = info.pending > 0 and redis.call('XPENDING', source, group, '-', '+', 1)[1][1]
  local is_private = redis.call('ZSCORE', instances, key_prefix)
  local oldest_untracked = is_private and redis.call('HGET', state, 'retained-from')
  first_unacked = min_id(min_id(MAX_ID, oldest_pending), oldest_untracked)
  if is_before(redis.call('HGET', state, 'replay-end') or '0-0', from) then redis.call('HSET', state, 'replay-end', from) end
  if to ~= from or is_before_first(to, stream) then
    set_cursor(to, stream, to == request.target and request.entries_read)
  end

  if request.planned_first and request.planned_first ~= stream.first and is_before(to, stream.last)
    and is_before_first(to, stream) then
    action.history = 'missing'
    request.action = cjson.encode(action)
  end
  local retained_from = redis.call('HGET', state, 'retained-from')
  if retained_from and is_before(to, retained_from) then redis.call('HSET', state, 'retained-from', to) end
  if request.reset_generation then redis.call('HSET', state, 'reset', request.reset_generation) end

  local skipped = redis.call('HGET', state, 'skipped')
  if not action.rewind_only then
    redis.call('HSET', state, 'skipped', to, 'skipped-in', epoch)
  elseif skipped and is_before(to, skipped) then
    redis.call('HSET', state, 'skipped', to)
  end

  -- After the target, the cursor creates new pending records. Entries that were returned unstarted
  -- have no member to release them, so a skip acks them here. Both kinds are recorded as dropped
  -- now, as a member may crash before it confirms. A read with NOACK replaces no pending record, so
  -- a private group also drops those of dead members, which recovery would deliver a second time.
  for name, record in pairs(records) do
    local returned = record.left == 'returned'
    if is_live(record) or returned or is_private then
      local ids = list_pending_ids(source, name, returned and not action.rewind_only and '0-0' or to)
      for i = 1, #ids, CHUNK do
        redis.call('XACK', source, group, unpack(ids, i, math.min(i + CHUNK - 1, #ids)))
      end
      if ids[1] then record_dropped(epoch, ids[1]) end
    end
  end
  -- A user's seek is the way past failed commands under `stop_on_failure`.
  for _, entry in ipairs(action.rewind_only and {} or redis.call('HKEYS', key_prefix .. 'failures')) do
    if string.sub(entry, 1, 1) ~= 'r' and (is_before(to, entry) or not redis.call('XPENDING', source, group, entry, entry, 1)[1]) then
      redis.call('HDEL', key_prefix .. 'failures', entry)
    end
  end
  reset_checkpoint(stream, epoch)
else
  redis.call('HSET', state, 'paused', action.action == 'pause' and 1 or 0)
end

for name, record in pairs(records) do
  if is_live(record) then live[#live + 1] = name end
end
table.sort(live)
redis.call('XADD', log, 'MAXLEN', request.log_length, epoch .. '-0',
  'token', request.token, 'follows', request.follows, 'action', request.action, 'from', from,
  'to', to, 'at', now, 'by', request.by, 'members', table.concat(live, ' '),
  'first-unacked', first_unacked, 'replay', request.replay)
redis.call('HSET', state, 'version', VERSION, 'epoch', epoch, 'token', request.token)
redis.call('HDEL', state, 'dropped-' .. (epoch - request.log_length))
wake_members(records, epoch)
return cjson.encode(find_logged_change())
