-- The request of fast_multi.lua.
--
-- KEYS   the keys that hold strings, then the gates
-- ARGV   2 the JSON array [strings, rules, claims]. Strings is the number of those keys.
--        Claims has six numbers for each usage: its rule, key, side key, owner, gate, and
--        the sum of its costs. A call's own gate, where it has no rule, stands among
--        them under an unlimited rule.
--        3 a JSON array with, for each call, its number of claims and then a claim and a
--        cost for each. It is read only if not all the calls fit.
--        From 4, if every claim is a bucket without a ledger: see multi_buckets.lua.

local request = cjson.decode(ARGV[2])

