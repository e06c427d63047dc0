-- Applies all of a member's outcomes, or none. Returns 'stale', 'gone', or a list of the entries
-- that execute.lua has left unapplied, each followed by its cause.
-- KEYS[11]: the records of failed commands.
-- KEYS[12..]: the streams that are appended to.
-- ARGV[2..6]: member, token, batch, the batch that must precede it, the epoch that it confirms.
-- ARGV[7]: a MessagePack list of each XADD's argument count and arguments. Redis decodes that faster
--          than separate arguments.
-- ARGV[8..11]: MessagePack lists of argument lists: delays with packed copies, epochs with dropped
--              ids, source ids, retry ids.
-- ARGV[12]: a MessagePack list of the executions, or '' if there are none.
-- ARGV[13]: the dead-lettered entries, as execute.lua names them.
-- ARGV[14..15]: '1' if a failed execution stops the rest, and if there were follow-ups.
local name, batch = ARGV[2], tonumber(ARGV[4])
local rejection, record = check_fence(name, ARGV[3])
if rejection then return rejection end
if batch <= record.batch then return {} end
if tonumber(ARGV[5]) > record.batch then return 'stale' end

local function iterate_lists(index)
  return ipairs(cmsgpack.unpack(ARGV[index]))
end

-- Scripts never roll back, so the commands that can fail come first: a key of the wrong type, a stream with
-- no id left, and then the first write that needs memory.
for i = 12, #KEYS do
  if redis.call('XRANGE', KEYS[i], MAX_ID, MAX_ID)[1] then
    return redis.error_reply('ERR the stream ' .. KEYS[i] .. ' has used its last possible id')
  end
end
local retries = cmsgpack.unpack(ARGV[8])
if retries[1] then redis.call('ZCARD', delayed) end
local appends, index = cmsgpack.unpack(ARGV[7]), 1
while appends[index] do
  local last = index + appends[index]
  redis.call('XADD', unpack(appends, index + 1, last))
  index = last + 1
end
for _, arguments in ipairs(retries) do
  for i = 1, #arguments, 2 do arguments[i] = now + arguments[i] end
  redis.call('ZADD', delayed, unpack(arguments))
end

local unapplied, reply = {}, {}
if ARGV[12] ~= '' then
  -- A server that is out of memory rejects this write, and no user's command after it.
  save_member(name, record)
  unapplied = run_executions(cmsgpack.unpack(ARGV[12]), KEYS[11], ARGV[14] == '1')
  for entry, cause in pairs(unapplied) do reply[#reply + 1], reply[#reply + 2] = entry, cause end
end

local function select_applied(ids, prefix)
  if not reply[1] then return ids end
  local applied = {}
  for _, id in ipairs(ids) do
    if not unapplied[prefix .. id] then applied[#applied + 1] = id end
  end
  -- No entry has this id, and XACK needs one.
  return applied[1] and applied or { '0-0' }
end

bypass_memory_limit()
if ARGV[13] ~= '' and redis.call('EXISTS', KEYS[11]) == 1 then
  for entry in string.gmatch(ARGV[13], '%S+') do redis.call('HDEL', KEYS[11], entry) end
end
if ARGV[15] == '1' then redis.call('HSET', state, 'follow-ups', 1) end
for _, arguments in iterate_lists(9) do record_dropped(unpack(arguments)) end
local ack_count = 0
for _, ids in iterate_lists(10) do
  ack_count = ack_count + redis.call('XACK', source, group, unpack(select_applied(ids, '')))
  -- Only 6.2 has no REDIS_VERSION. There, losses.lua needs an id that is known to have existed.
  if not redis.REDIS_VERSION and not redis.call('HGET', state, 'first-acked') then
    redis.call('HSET', state, 'first-acked', ids[1])
  end
end
count_acks(source, ack_count)
for _, ids in iterate_lists(11) do
  ids = select_applied(ids, 'r')
  redis.call('XACK', retry, group, unpack(ids))
  redis.call('XDEL', retry, unpack(ids))
end

record.batch, record.confirmed = batch, math.max(record.confirmed, tonumber(ARGV[6]))
save_member(name, record)
return reply
