-- Takes over the oldest pending entries in a range that have the same delivery count.
-- ARGV[2]: JSON of member, token, holder, retry, first, through, limit, scan_limit, min_idle,
--          abandoned and alone_after. With no holder, it takes entries that no member holds.
-- Returns that count, the ids, how many the server dropped as trimmed, and the id at which to
-- continue; or 'stale' or 'gone'.
local request = cjson.decode(ARGV[2])
local rejection = check_fence(request.member, request.token)
if rejection then return rejection end
local key = request.retry and retry or source
local info = find_group(key)
if not info then return 'gone' end

-- An entry ahead of the cursor is left to the cursor, which would deliver it a second time.
local function list_rows(count)
  local arguments = { request.first, info['last-delivered-id'], count, request.holder }
  return redis.call('XPENDING', key, group, unpack(arguments))
end

-- The IDLE option of XPENDING would scan without a bound, so rows are filtered here.
local is_member = {}
local function is_claimable(row)
  if request.holder or row[2] == '' then return true end
  if is_member[row[2]] == nil then is_member[row[2]] = load_member(row[2]) ~= false end
  return not is_member[row[2]] and row[3] >= request.min_idle
end

local row_limit = request.limit + 1
local rows = list_rows(row_limit)
if #rows == row_limit and not is_claimable(rows[1]) then
  row_limit = math.max(row_limit, request.scan_limit)
  rows = list_rows(row_limit)
end
-- The last row of a full reply only shows where to continue.
local last = #rows == row_limit and #rows - 1 or #rows
while last > 0 and is_before(request.through, rows[last][1]) do last = last - 1 end

local ids, holders, deliveries, limit = {}, {}, nil, request.limit
for i = 1, last do
  local row = rows[i]
  if is_claimable(row) then
    deliveries = deliveries or row[4]
    if request.holder and request.abandoned and deliveries >= request.alone_after then limit = 1 end
    if #ids == limit or row[4] ~= deliveries then
      last = i - 1
      break
    end
    ids[#ids + 1], holders[row[2]] = row[1], true
  end
end
local next_id = rows[last + 1] and rows[last + 1][1] or false
if not ids[1] then return { 0, '', 0, next_id } end

bypass_memory_limit()
-- XNACK can set a count that is too large for a Lua number.
deliveries = math.min(deliveries, 1000000000) + (request.abandoned and 1 or 0)
local claimed = transfer_pending(key, request.member, ids, 'RETRYCOUNT', deliveries)

local record = request.holder and load_member(request.holder)
if record and not record.taken then
  record.taken = true
  save_member(request.holder, record)
end
for holder in pairs(holders) do
  if not redis.call('XPENDING', key, group, '-', '+', 1, holder)[1] then
    redis.call('XGROUP', 'DELCONSUMER', key, group, holder)
  end
end
return { deliveries, table.concat(claimed, ' '), #ids - #claimed, next_id }
