-- Describes the group, and changes nothing. Returns JSON, or 'gone'.
-- ARGV[2]: JSON of since.
local info = find_group(source)
if not info then return 'gone' end
return cjson.encode(describe_group(info, load_members(), cjson.decode(ARGV[2]), false))
