-- Ends the script if every bucket was ordinary and had room for all its calls. Otherwise
-- nothing has been written, and the script goes on to fast_multi.lua.
-- Uses common.lua, multi_buckets.lua and fast_bucket.lua.
--
-- Reply  as from fast_multi.lua.

local allOrdinary, noneDenied = #unstored == count, length == count + 1
if allOrdinary and noneDenied then
  for i = 1, count do call('PSETEX', KEYS[i], unstored[i], reply[i + 1]) end
  table.insert(reply, 2, {}) -- the verdicts, which are empty if all the calls were admitted
  return reply
end
