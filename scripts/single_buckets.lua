-- Has fast_bucket.lua decide calls that each have one bucket, and store each key as it goes.
-- Uses fast.lua.
--
-- KEYS   the usage of n keys, then their n gates
-- ARGV   from 2, the runs of fast_bucket.lua

local count, firstRun, unstored = keyCount / 2, 2, false

