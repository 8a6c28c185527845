-- Has fast_bucket.lua try the claims of calls that each have several buckets, and store
-- nothing, since those are charged all or none. multi_store.lua follows it.
--
-- KEYS   as in multi_request.lua: the usage of n keys, then gates
-- ARGV   4 is n. From 5, the runs of fast_bucket.lua, with all the calls on a key as one.

local count, firstRun, unstored = ARGV[4] + 0, 5, {}

