-- Rules, and what every algorithm provides. Uses common.lua, and request.lua or
-- multi_request.lua.
--
-- A rule comes as [kind, capacity, period, num, den, aligned, age, id, ends], with the
-- meanings of the Go package algo. Age is how long ago SetPolicy installed the rule, or
-- -1. Ends is 0, or the ends of a calendar's windows around the present.
--
-- An algorithm works on a state s with the fields key and used. Opening that gives a
-- meter m, which is s itself unless it is a bucket between two rates.
--   read(s, value)        fills s from the key's value, or false; false if it is not ours
--   open(s, rule)         brings s to now and under rule, and returns m
--   foreign(s, rule)      whether a named window's key is taken by another period
--   charge(m, n)          adds n, which fits
--   refund(m, n, charge)  takes back n of an earlier charge
--   overdraw(m, n)        adds n, of which what does not fit is debt
--   restore(m, n, expiry) adds n that was admitted elsewhere, until expiry if there are windows
--   soonest(m, need)      a time before which need more cannot have been admitted
--   encode(m)             returns the value to store and report, and for some a number
--   write(s, value)       stores that value, with an expiry at which s is fresh

local UNLIMITED, BUCKET, FIXED, SLIDING, SLOTS = 0, 1, 2, 3, 4
local MAX_DEBT = 10

-- By kind, the algorithm of each that the request has. Its own file fills it in.
local algorithms = {}

local rules = request[2]
for i, r in ipairs(rules) do
  local kind = r[1]
  if kind ~= UNLIMITED then algorithms[kind] = algorithms[kind] or {} end
  rules[i] = {
    kind = kind, algorithm = algorithms[kind], capacity = r[2], period = r[3], num = r[4], den = r[5],
    aligned = r[6] == 1, since = r[7] < 0 and 0 or now - r[7], id = r[8], ends = r[9] ~= 0 and r[9],
    rate = kind == BUCKET and format('%x %x', r[4], r[5]), layout = false,
  }
end

-- Whether a rule's calendar, if it has one, reaches from the present into the next window.
local function inCalendar(rule)
  local ends = rule.ends
  return not ends or ends[1] <= now and now < ends[#ends - 1]
end

