-- Decides calls that each have one fixed window, in the ordinary case: no queue, no
-- pause, and either no counter or one with a sound expiry. It is fixed.lua for that
-- case. It charges first and takes back what did not fit, which saves a read.
--
-- KEYS and ARGV are as in quick_bucket.lua, with the period and whether it is aligned
-- for num and den. So is the reply, with the count and the window's end for the value.
-- A retry is not safe: it charges again.

local count, attempt = #KEYS / 2, redis.pcall
local clear = call('EXISTS', unpack(KEYS, count + 1)) == 0
local reply, length = {now}, 1

for r = 1, #ARGV, 7 do
  local calls, cost, capacity, period = ARGV[r + 2] + 0, ARGV[r + 3] + 0, ARGV[r + 4] + 0, tonumber(ARGV[r + 5], 16)
  local asked = min(calls, floor(capacity / cost))
  local charge = asked == 1 and ARGV[r + 3] or format('%d', asked * cost)
  for i = ARGV[r] + 0, ARGV[r + 1] + 0 do
    local key, used, admitted = KEYS[i], nil, asked
    local left = (clear or call('EXISTS', KEYS[count + i]) == 0) and call('PTTL', key) or -1
    local at = now + left * 1000
    if left > 0 and at <= now + period + SMALL_SETBACK then
      used = attempt('INCRBY', key, charge)
      if type(used) ~= 'number' then -- in debt, or not a counter
        used = nil
      elseif used > capacity or used < asked * cost then
        used = used - asked * cost
        admitted = used < 0 and 0 or max(floor((capacity - used) / cost), 0)
        call('INCRBY', key, format('%d', (admitted - asked) * cost))
        used = used >= 0 and used + admitted * cost
      end
    elseif left == -2 or left == 0 then -- no counter, or one in its last millisecond
      used = asked * cost
      at = ARGV[r + 6] == '1' and (floor((left == 0 and now + 999 or now) / period) + 1) * period or now + period
      call('SET', key, charge, 'PXAT', format('%d', floor(at / 1000)))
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
