-- Runs the commands that handlers return with their acks. Requires group.lua.
--
-- A failure is recorded for each entry of its delivery, under the entry's id, with an 'r' before it
-- for a retry. So commands that were applied in part never run again, even if the member dies before
-- it has written the dead letter.

-- Runs `count` commands from `index` on. Returns the index after them, and the cause of a failure.
local function run_commands(items, index, count, is_withheld)
  local cause
  for number = 1, count do
    local last = index + items[index]
    if not (is_withheld or cause) then
      local reply = redis.pcall(unpack(items, index + 1, last))
      if type(reply) == 'table' and reply.err then
        local key = last > index + 1 and string.sub(items[index + 2], 1, 200) or ''
        cause = 'command ' .. number .. ' (' .. items[index + 1] .. ' ' .. key .. ') failed, and only those before it were applied: ' .. reply.err
      end
    end
    index = last + 1
  end
  return index, cause
end

-- `items` has, for each delivery: its entries as one string, its command count, and each command's
-- argument count and arguments. Returns the entries that must not be acked, each with its cause.
local function run_executions(items, failures, stops_at_failure)
  local unapplied, index, is_stopped = {}, 1, false
  local has_failures = redis.call('EXISTS', failures) == 1
  while items[index] do
    local entries, is_withheld, cause = items[index], is_stopped, nil
    if has_failures then
      for entry in string.gmatch(entries, '%S+') do
        is_withheld = is_withheld or redis.call('HGET', failures, entry) ~= false
      end
    end
    index, cause = run_commands(items, index + 2, tonumber(items[index + 1]), is_withheld)
    if cause or is_withheld then
      for entry in string.gmatch(entries, '%S+') do
        if cause then redis.call('HSET', failures, entry, cause) end
        unapplied[entry] = redis.call('HGET', failures, entry) or ''
      end
      is_stopped = stops_at_failure
    end
  end
  return unapplied
end
