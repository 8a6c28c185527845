-- ARGV[1] is the JSON array [rules, work], where a rule is
--   [kind, capacity, period, num, den, aligned, age]
-- as in the Go package algo, and age is how long ago SetPolicy installed the
-- rule, or -1.
--
-- An algorithm works on a state s with the fields key, rule and used:
--   read(s, value)      fills s from the key's value, or false; false if it is not ours
--   advance(s, rule)    brings s to now and under rule
--   charge(s, n)        adds n, which fits
--   refund(s, n, mark)  takes back n of the charge made at mark
--   overdraw(s, n)      adds n, of which what does not fit is debt
--   restore(s, n, left) adds n, which fits, to be freed after left if there are windows
--   encode(s)           returns the value to store and report, and for some a time
--   write(s, value)     stores that value, with an expiry at which s is fresh

local UNLIMITED, BUCKET, FIXED, SLIDING, SLOTS = 0, 1, 2, 3, 4
local MAX_DEBT = 10

local request, algorithms = cjson.decode(ARGV[1]), {}

local function decodeRules()
  local rules = {}
  for i, r in ipairs(request[1]) do
    rules[i] = {
      kind = r[1], algorithm = algorithms[r[1]], capacity = r[2], period = r[3], num = r[4], den = r[5],
      aligned = r[6] == 1, since = r[7] < 0 and 0 or now - r[7], rate = false, layout = false,
    }
  end
  return rules
end

