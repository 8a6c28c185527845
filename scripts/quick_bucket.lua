-- Decides calls that each have one token bucket, in the ordinary case: no queue, no
-- pause, the same rate as before, a clock that has not gone back, and numbers that
-- need no long division. It is bucket.lua for that case without tables or calls.
--
-- KEYS   the usage of n keys, then their n gates
-- ARGV   runs of seven: first, last, calls, cost, capacity, and num and den in
--        hexadecimal. Each key from first to last has that many calls of that cost.
-- Reply  now, then for each key of each run the new value. Before it stands the number
--        of calls denied, negated, if any were. An empty string in its place says
--        that ops.lua must decide.
-- A retry is not safe: it charges again.

local count = #KEYS / 2
local values, clear = fetch(count)
local reply, length = {now}, 1
local stamp = format('%%x %%x %013x ', now)

for r = 1, #ARGV, 7 do
  local calls, cost, capacity = ARGV[r + 2] + 0, ARGV[r + 3] + 0, ARGV[r + 4] + 0
  local num, den, rate = tonumber(ARGV[r + 5], 16), tonumber(ARGV[r + 6], 16), ARGV[r + 5] .. ' ' .. ARGV[r + 6]
  local pattern, layout, fresh = '^([^ ]+) ([^ ]+) (.............) ' .. rate .. '$', stamp .. rate, nil
  for i = ARGV[r] + 0, ARGV[r + 1] + 0 do
    local key, value, used, part = KEYS[i], values[i], 0, 0
    local ordinary = clear or call('EXISTS', KEYS[count + i], value and KEYS[count + i] or key) == 0
    if ordinary and value then
      local usedText, partText, atText = match(value, pattern)
      local at = atText and tonumber(atText, 16)
      used = at and tonumber(usedText, 16)
      part = used and tonumber(partText, 16)
      ordinary = part and at <= now
      if ordinary then
        local regained = (now - at) * num + part
        if regained < 2^52 then
          part = regained % den
          used = used - (regained - part) / den
        else
          ordinary = regained > 2 * used * den
          used = 0
        end
      end
    end
    length = length + 1
    if ordinary then
      local admitted, full = calls, used <= 0
      if full then
        used = 0
        part = 0
      end
      if used + cost * calls > capacity then
        admitted = max(floor((capacity - used) / cost), 0)
        reply[length] = admitted - calls
        length = length + 1
      end
      used = used + admitted * cost
      value = full and fresh or format(layout, used, part)
      if full then fresh = value end
      call('PSETEX', key, ttl((used * den - part) / num), value)
      values[i] = value
      reply[length] = value
    else
      reply[length] = ''
    end
  end
end
return reply
