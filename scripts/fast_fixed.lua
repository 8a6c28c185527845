-- Decides calls that each have one fixed window, in the ordinary case: no queue, no
-- pause, and either no counter or one with a sound expiry. It is fixed.lua for that
-- case. It charges first and takes back what did not fit, which saves a read.
-- Uses common.lua and fast.lua.
--
-- KEYS   the usage of n keys; their n gates; for each of the last m, whose rules have
--        names, the counter of its own period; and for those m the counter's owner
-- ARGV   2 is m. From 3, runs as in fast_bucket.lua, with the period in decimal and
--        whether it is aligned in place of the rate. A calendar gives "start end" for the
--        latter: its window at what the sender takes for the present.
-- Reply  as in fast_bucket.lua, with the count and the window's end for the value.
-- A retry is not safe: it charges again.

local named = ARGV[2] + 0
local count = keyCount / 2 - named
local clear = call('EXISTS', unpack(KEYS, count + 1, keyCount - named)) == 0
local reply, length = {now, '', nil}, 1

for r = 3, #ARGV, 7 do
  local calls, cost, capacity, period = ARGV[r + 2] + 0, ARGV[r + 3] + 0, ARGV[r + 4] + 0, ARGV[r + 5] + 0
  local asked = min(calls, floor(capacity / cost))
  local charge = asked == 1 and ARGV[r + 3] or format('%d', asked * cost)
  local aligned, from, to, jitter = ARGV[r + 6], nil, nil, 1000
  if aligned == '1' then
    from = floor(now / period) * period
    to = from + period
  elseif aligned ~= '0' then
    local first, last = match(aligned, '^(%d+) (%d+)$')
    from = first + 0
    to = last + 0
    jitter = 1e6
  end
  for i = ARGV[r] + 0, ARGV[r + 1] + 0 do
    local key, used, admitted = KEYS[i], nil, asked
    local gate, owner = KEYS[count + i], i > count - named and KEYS[count + 2 * named + i]
    local left = (clear or call('EXISTS', gate, owner and KEYS[count + named + i] or gate) == 0) and call('PTTL', key) or -1
    if owner and left > 0 and attempt('GET', owner) ~= ARGV[r + 5] then left = -1 end
    local at = now + left * 1000
    if left > 0 and at <= now + period + SMALL_SETBACK then
      if to and to > now and math.abs(at - to) < jitter then at = to end -- a time to live gives it only roughly
      used = attempt('INCRBY', key, charge)
      if type(used) ~= 'number' then -- in debt, or not a counter
        used = nil
      elseif used > capacity or used < asked * cost then
        used = used - asked * cost
        admitted = used < 0 and 0 or max(floor((capacity - used) / cost), 0)
        call('INCRBY', key, format('%d', (admitted - asked) * cost))
        used = used >= 0 and used + admitted * cost
      end
    elseif left == -2 and (not to or from <= now and now < to) or left == 0 and not to and period > 2000 then -- no counter, or one whose time is up
      used = asked * cost
      at = to or now + period
      local expiry = format('%d', floor(at / 1000))
      call('SET', key, charge, 'PXAT', expiry)
      if owner then call('SET', owner, ARGV[r + 5], 'PXAT', expiry) end
    end
    if used and admitted < calls then
      length = length + 1
      reply[length] = admitted - calls
    end
    length = length + 1
    reply[length] = used or ''
    if used then
      length = length + 1
      reply[length] = at
    end
  end
end
return reply
