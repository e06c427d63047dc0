-- Counts entries on the server. Returns the count, their size in bytes, and the last one's id.
-- KEYS[1]: the stream.
-- ARGV: the first id, the last id, and the maximum count.
local entries = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', ARGV[3])
local bytes = 0
for _, entry in ipairs(entries) do
  -- A field costs about as much to fetch as 64 bytes do.
  for _, item in ipairs(entry[2]) do bytes = bytes + #item + 64 end
end
return { #entries, bytes, entries[1] and entries[#entries][1] or '0-0' }
