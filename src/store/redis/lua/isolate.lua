-- Records the start or the end of an entry's isolated delivery.
-- ARGV[2]: the entry's field in the group's state.
-- ARGV[3]: the process that starts a delivery. It is absent at the end of one.
-- Returns how many other processes started a delivery and never ended it.
local field, process = ARGV[2], ARGV[3]
bypass_memory_limit()
if not process then
  redis.call('HDEL', state, field)
  return 0
end

local stored = redis.call('HGET', state, field)
local record = stored and cjson.decode(stored) or { crashes = 0, process = process }
if record.process ~= process then record = { crashes = record.crashes + 1, process = process } end
redis.call('HSET', state, field, cjson.encode(record))
return record.crashes
