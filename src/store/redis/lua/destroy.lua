-- Removes the group and all of its keys.
bypass_memory_limit()
destroy_group(group, key_prefix)
return 1
