-- Moves some due retries out of the delay set. Returns milliseconds until the next is due, or nil.
-- ARGV[2]: 'retry' or 'source', the stream to append them to.
local key = ARGV[2] == 'retry' and retry or source
local moved, bytes, limit = 0, 0, 4
repeat
  local copies = redis.call('ZRANGEBYSCORE', delayed, '-inf', now, 'LIMIT', 0, limit)
  for _, copy in ipairs(copies) do
    append_packed(key, copy)
    bytes = bytes + #copy
  end
  if copies[1] then redis.call('ZREMRANGEBYRANK', delayed, 0, #copies - 1) end
  local exhausted = #copies < limit
  moved, limit = moved + #copies, 2 * limit
until exhausted or moved >= 250 or bytes >= 512 * 1024
return get_next_due() or false
