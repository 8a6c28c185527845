-- Ends a script in which fast_bucket.lua has tried the claims of calls that each have several
-- buckets. If every bucket was ordinary and had room for all its calls, this stores them.
-- Otherwise nothing has been written, and the script goes on to fast_multi.lua.
-- Uses common.lua, fast.lua and fast_bucket.lua.
--
-- Reply  as from fast_multi.lua.

if #deferred == count and length == count + 1 then
  for i = 1, count do call('PSETEX', KEYS[i], deferred[i], reply[i + 1]) end
  table.insert(reply, 2, {})
  return reply
end
