-- Applies an operator's moves, each only if its entry still exists. Returns how many it applied.
-- ARGV[2..]: triples of a kind, an id or packed copy to remove, and a packed copy to add or
--            the consumer that must hold the id.
local function has_entry(key, id)
  return redis.call('XRANGE', key, id, id)[1]
end

-- Whether `id` is pending at all, and whether with a live member.
local function find_pending(key, id)
  local row = redis.pcall('XPENDING', key, group, id, id, 1)[1]
  return row, row and is_live(load_member(row[2]))
end

local moves = {}

function moves.redrive(id, copy)
  if not has_entry(dead, id) then return false end
  append_packed(retry, copy)
  return redis.call('XDEL', dead, id)
end

-- The letter's labels are kept, without the cause. Each purge removes up to two such records whose
-- entries the stream no longer has.
function moves.purge(id)
  local letter, purged = has_entry(dead, id), key_prefix .. 'purged'
  if not letter then return false end
  -- It comes first, so that a server at its memory limit accepts the XADD.
  redis.call('XDEL', dead, id)
  if letter[2][1] == 'cuestream:id' and letter[2][10] then
    letter[2][10] = ''
    redis.call('XADD', purged, '*', unpack(letter[2], 1, 10))
  end
  for _, record in ipairs(redis.call('XRANGE', purged, '-', '+', 'COUNT', 2)) do
    if not redis.pcall('XRANGE', source, record[2][2], record[2][2])[1] then redis.call('XDEL', purged, record[1]) end
  end
  if redis.call('XLEN', purged) == 0 then redis.call('UNLINK', purged) end
  return true
end

function moves.dead_letter_due(id, copy)
  local _, leased = find_pending(retry, id)
  if leased or not has_entry(retry, id) then return false end
  append_packed(dead, copy)
  redis.call('XACK', retry, group, id)
  return redis.call('XDEL', retry, id)
end

function moves.dead_letter_delayed(delayed_copy, copy)
  if not redis.call('ZSCORE', delayed, delayed_copy) then return false end
  append_packed(dead, copy)
  return redis.call('ZREM', delayed, delayed_copy)
end

function moves.forget(id, holder)
  local pending, leased = find_pending(source, id)
  if not pending or pending[2] ~= holder or leased then return false end
  count_acks(source, redis.call('XACK', source, group, id))
  return true
end

local applied = 0
for i = 2, #ARGV, 3 do
  if moves[ARGV[i]](ARGV[i + 1], ARGV[i + 2]) then applied = applied + 1 end
end
return applied
