-- Functions for the scripts that return the state of the group. Requires losses.lua.

-- XINFO CONSUMERS takes time for every consumer that any library has ever leaked.
local MAX_LISTED_CONSUMERS = 1000

-- cjson encodes an empty list as an object, so such lists are omitted.
local function omit_if_empty(list)
  return list[1] and list or nil
end

local function describe_change(row)
  local change = to_map(row[2])
  change.epoch = tonumber(string.match(row[1], '%d+'))
  change.dropped = redis.call('HGET', state, 'dropped-' .. change.epoch) or nil
  return change
end

-- Adds the consumers of the stream at `key` to `list`. If there are too many, it adds only the
-- members. Pending entries of no listed consumer are added under the empty name.
local function describe_consumers(list, key, info, records)
  local unlisted_count = info.pending
  local function add_consumer(name, pending_count, ...)
    local oldest = pending_count > 0 and redis.call('XPENDING', key, group, '-', '+', 1, ...)[1][1]
    list[#list + 1] = { name = name, retry = key == retry, pending = pending_count, oldest = oldest or nil }
    unlisted_count = unlisted_count - pending_count
  end
  local is_complete = info.consumers <= MAX_LISTED_CONSUMERS
  if is_complete then
    for _, row in ipairs(redis.call('XINFO', 'CONSUMERS', key, group)) do
      add_consumer(row[2], to_map(row).pending, row[2])
    end
  else
    for name in pairs(records) do add_consumer(name, #list_pending_ids(key, name, '0-0'), name) end
  end
  if unlisted_count > 0 or not is_complete then add_consumer('', unlisted_count) end
end

-- The state of the group whose XINFO row is `info`, with the changes after `request.since`.
-- For a member (`is_member`), it also counts the entries lost since the last such call.
local function describe_group(info, records, request, is_member)
  local stream = describe_stream()
  local reply = { now = now, cursor = info['last-delivered-id'], stream = stream, state = {} }
  reply.entries_read = info['entries-read'] or nil

  local member_list, consumers, changes = {}, {}, {}
  for name, record in pairs(records) do
    record.name = name
    member_list[#member_list + 1] = record
  end
  describe_consumers(consumers, source, info, records)
  if is_member then
    local are_acks_counted = true
    for _, consumer in ipairs(consumers) do
      are_acks_counted = are_acks_counted and (records[consumer.name] or {}).counts_acks
    end
    -- A member that has left has no consumer, but may have acked since the last checkpoint.
    for _, record in pairs(records) do are_acks_counted = are_acks_counted and record.counts_acks end
    reply.lost, reply.has_unknown_loss = count_losses(info, stream, are_acks_counted, request)
  end
  local retry_info = find_group(retry)
  if retry_info then describe_consumers(consumers, retry, retry_info, records) end

  local names = {
    'epoch', 'token', 'birth', 'paused', 'view', 'projection', 'reset', 'owner', 'skipped', 'skipped-in', 'first',
    'missed', 'start', 'start-epoch', 'replay-end', 'follow-ups',
  }
  for i, value in ipairs(redis.call('HMGET', state, unpack(names))) do
    reply.state[names[i]] = value or nil
  end
  reply.state.epoch = reply.state.epoch or '0'
  -- 6.2 does not count removals, but a changed first entry shows them.
  if is_member and stream.first and not reply.state.first then
    redis.call('HSET', state, 'first', stream.first)
  end

  if request.since then
    for i, row in ipairs(redis.call('XRANGE', log, request.since + 1, '+')) do
      changes[i] = describe_change(row)
    end
  end
  reply.members = omit_if_empty(member_list)
  reply.consumers = omit_if_empty(consumers)
  reply.changes = omit_if_empty(changes)
  reply.delayed, reply.next_due = redis.call('ZCARD', delayed), get_next_due()
  reply.due, reply.dead = redis.call('XLEN', retry), redis.call('XLEN', dead)
  reply.has_purged = redis.call('EXISTS', key_prefix .. 'purged') == 1
  if reply.dead > 0 and not is_member then
    reply.last_dead = redis.call('XREVRANGE', dead, '+', '-', 'COUNT', 1)[1][1]
  end
  return reply
end
