-- What the scripts that deal with leases and lines know of their caller.
--
-- ARGV   2 the replica, 3 the start of the replicas' channels, 4 the lease,
--        5 the epochs that it trusts, 6 a new token, 7 where in KEYS the roster
--        and the witness are, 8 whether on Cluster

local REPLICA, CHANNEL, LEASE = ARGV[2], ARGV[3], ARGV[4] + 0
local BROKEN, DENIED, OK, WITHHELD = -1, 0, 1, 2

local LABEL = '^(([^/]*/%d+/%w+)/%d+) (%w+) (.*)$' -- id, replica, shape, costs
local DEPTH = 64      -- waiters looked at in one line
local ALIVE_FOR = 0.7 -- of a lease, at least, after a replica's waiter has looked

