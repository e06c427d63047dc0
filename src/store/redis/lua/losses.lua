-- Functions that count the entries which were trimmed before the group read them. Requires
-- membership.lua.
--
-- Each entry that the cursor passes is pending, acked, read with NOACK or lost. So between two
-- checkpoints, entries-read minus the first three grows by the number of lost entries, on servers
-- whose entries-read jumps over them. On the others it falls behind the stream's own count.

local function count_accounted(info, untracked_count)
  return info.pending + (redis.call('HGET', state, 'acked') or 0) + untracked_count
end

-- `seek_epoch` is the epoch from which `untracked_count` counts.
local function create_checkpoint(info, stream, seek_epoch, untracked_count)
  local entries_read = info['entries-read']
  return {
    cursor = info['last-delivered-id'],
    first = stream.first,
    removed = stream.removed,
    unaccounted = entries_read and entries_read - count_accounted(info, untracked_count) or nil,
    seek_epoch = seek_epoch,
  }
end

-- For a step that has moved the cursor explicitly.
local function reset_checkpoint(stream, epoch)
  local checkpoint = create_checkpoint(find_group(source), stream, epoch, 0)
  redis.call('HSET', state, 'checkpoint', cjson.encode(checkpoint))
  redis.call('HDEL', state, 'missed', 'first-acked')
end

-- Returns the checkpoint if there is one, whether a seek followed the epoch `since`, and its JSON.
local function load_checkpoint(since)
  local stored = redis.call('HGET', state, 'checkpoint')
  local checkpoint = stored and cjson.decode(stored)
  return checkpoint, checkpoint and since and (checkpoint.seek_epoch or 0) > since, stored
end

-- The position that the seeks after `request.since` lead to from `request.resume_after`.
local function apply_missed_seeks(request)
  local position = request.resume_after
  for _, row in ipairs(request.since and redis.call('XRANGE', log, request.since + 1, '+') or {}) do
    local change = to_map(row[2])
    local action = cjson.decode(change.action)
    if action.action == 'seek' and (not action.rewind_only or is_before(change.to, position)) then
      position = change.to
    end
  end
  return position
end

-- Moves the cursor back over entries whose NOACK read was lost.
local function rewind_untracked(request)
  local info, position = find_group(source), apply_missed_seeks(request)
  if not is_before(position, info['last-delivered-id']) then return end
  local stream, checkpoint, is_outdated = describe_stream(), load_checkpoint(request.since)
  if is_outdated then
    set_cursor(position, stream)
    return reset_checkpoint(stream, checkpoint.seek_epoch)
  end
  local unaccounted = checkpoint and checkpoint.unaccounted
  local entries_read = unaccounted and unaccounted + count_accounted(info, request.untracked_count)
  -- Redis rejects a count that is negative or above its own.
  entries_read = entries_read and math.max(math.min(entries_read, stream.removed + stream.length), 0)
  set_cursor(position, stream, entries_read)
end

-- Whether a trim may have passed the cursor since the checkpoint `previous`. `had_lapsed` is true
-- for a private group whose lease had expired, which cuestream's own trims do not respect.
local function may_have_passed_cursor(previous, cursor, stream, had_lapsed)
  if not is_before(previous.cursor, stream.last) or not is_before_first(previous.cursor, stream) then
    return false
  end
  if stream.removed then return stream.removed ~= previous.removed end

  -- 6.2 does not count removals, so look for an entry that existed and is gone.
  local record = not had_lapsed and stream.trim_record
  local oldest_pending = redis.call('XPENDING', source, group, '-', '+', 1)[1]
  local known_ids = {
    first = previous.first,
    last = stream.last,
    cursor = cursor ~= previous.cursor and cursor or nil,
    pending = oldest_pending and oldest_pending[1],
    acked = redis.call('HGET', state, 'first-acked') or nil,
    first_kept = record and record.first or nil,
  }
  for _, id in pairs(known_ids) do
    local is_new = previous.first and not is_before(id, previous.first)
      or not previous.first and is_before(previous.cursor, id)
    local was_consumed = record and not is_before(id, record.from) and is_before(id, record.before)
    if is_new and is_before_first(id, stream) and not was_consumed then return true end
  end
  return false
end

-- Returns the number of entries lost since the last call, and whether an unknown number may be.
-- `are_acks_counted` is false if some consumer acks without `count_acks`.
-- `request` is the member's join or renewal.
local function count_losses(info, stream, are_acks_counted, request)
  local checkpoint, is_outdated, stored = load_checkpoint(request.since)
  if request.defers_losses or is_outdated and request.untracked_count > 0 then return 0, false end
  local seek_epoch = checkpoint and checkpoint.seek_epoch or nil
  local current = create_checkpoint(info, stream, seek_epoch, request.untracked_count)
  local previous, cursor = checkpoint or current, current.cursor
  local is_passed = may_have_passed_cursor(previous, cursor, stream, request.had_lapsed)
  local is_unread = is_before(cursor, stream.last)
  local lost, is_unknown = 0, false

  if is_passed and current.unaccounted and previous.unaccounted then
    lost = math.max(current.unaccounted - previous.unaccounted, 0)
    if not are_acks_counted then lost, is_unknown = 0, lost > 0 end
  elseif is_passed then
    -- A stream that was emptied behind the cursor is treated as a cleanup of handled entries.
    is_unknown = is_unread or stream.length > 0
  end

  local expected = count_entries_read(cursor, stream)
  current.is_unverified = not expected and (is_passed or previous.is_unverified) or nil
  if expected and current.unaccounted and (is_passed or previous.is_unverified or is_unread) then
    local shortfall = expected - info['entries-read']
    if shortfall > 0 then
      set_cursor(cursor, stream)
      lost, current.unaccounted = lost + shortfall, current.unaccounted + shortfall
    end
  end

  if lost > 0 then redis.call('HSET', state, 'missed', 1) end
  current = cjson.encode(current)
  if current ~= stored then
    redis.call('HSET', state, 'checkpoint', current)
    redis.call('HDEL', state, 'first-acked')
  end
  return lost, is_unknown
end
