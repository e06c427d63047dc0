-- For the scripts that retire a member. Requires membership.lua.

-- Retires the members that `retirement` names, and transfers the entries to keep to `successor`.
-- Returns their ids by stream name, or nil if a strict retirement finds the group at another epoch.
local function retire_members(retirement, successor)
  local is_current = get_token() == retirement.token
  local first = load_member(retirement.names[1])
  if retirement.strict and is_live(first) and not is_current then return nil end

  local records, may_keep = {}, is_current
  for i, name in ipairs(retirement.names) do
    records[i] = load_member(name) or { deadline = now, confirmed = 0, batch = 0, counts_acks = true }
    may_keep = may_keep and not records[i].taken
  end
  local kept, has_kept = {}, false
  for stream_name, key in pairs({ source = source, retry = retry }) do
    local requested, ids = {}, {}
    for _, id in ipairs(may_keep and retirement[stream_name] or {}) do requested[id] = true end
    for _, name in ipairs(next(requested) and retirement.names or {}) do
      for _, id in ipairs(list_pending_ids(key, name, '0-0')) do
        if requested[id] then ids[#ids + 1], has_kept = id, true end
      end
    end
    transfer_pending(key, successor, ids)
    kept[stream_name] = ids[1] and ids or nil
  end

  local owner = redis.call('HGET', state, 'owner')
  for i, name in ipairs(retirement.names) do
    records[i].deadline = now
    records[i].left = i == 1 and may_keep and retirement.rest_unstarted and 'returned' or 'left'
    save_member(name, records[i])
    if owner == name and retirement.has_successor then redis.call('HSET', state, 'owner', successor) end
  end
  if has_kept and not retirement.has_successor then
    save_member(successor, { deadline = now, confirmed = 0, batch = 0, counts_acks = true, left = 'left' })
  end
  return kept
end
