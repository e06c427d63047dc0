-- Stores a chunk of a snapshot, unless its view has been deleted.
-- KEYS: the registration's state and chunks, and a key that never exists (see group.lua).
-- ARGV: the chunk's name and bytes.
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[2], ARGV[1], ARGV[2]) end
return 1
