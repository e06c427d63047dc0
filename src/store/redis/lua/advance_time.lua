-- Makes every delayed retry due sooner, for tests that advance time.
-- ARGV[2]: by how many milliseconds.
for _, copy in ipairs(redis.call('ZRANGE', delayed, 0, -1)) do
  redis.call('ZINCRBY', delayed, -ARGV[2], copy)
end
return 1
