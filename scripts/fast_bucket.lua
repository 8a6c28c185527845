-- Decides calls on token buckets, in the ordinary case: no queue, no pause, the same rate
-- as before, a clock that has not gone back, and numbers that need no long division. It
-- is bucket.lua for that case without tables or calls.
-- Uses common.lua, fast.lua, and single_buckets.lua or multi_buckets.lua. If unstored is
-- a list, each key's time to live goes there and nothing is written.
--
-- ARGV   from firstRun, runs of six: first, last, calls, cost, capacity, and "num den" in
--        hexadecimal. Each key from first to last has that many calls of that cost.
-- Reply  now, then for each key of each run the new value. Before it stands the number
--        of calls denied, negated, if any were. An empty string in its place says
--        that the general script must decide.
-- A retry is not safe: it charges again.

local clear = call('EXISTS', unpack(KEYS, count + 1, keyCount)) == 0
local values = count > 1 and call('MGET', unpack(KEYS, 1, count))
if values and clear then -- MGET gives nil for another type too
  local missing, n = {}, 0
  for i = 1, count do
    if not values[i] then
      n = n + 1
      missing[n] = KEYS[i]
    end
  end
  clear = n == 0 or call('EXISTS', unpack(missing)) == 0
end
local reply, length = {now, ''}, 1
local seconds, ttl -- formatting a number costs as much as a command, so the last is kept

for r = firstRun, #ARGV, 6 do
  local calls, cost, capacity, rate = ARGV[r + 2] + 0, ARGV[r + 3] + 0, ARGV[r + 4] + 0, ARGV[r + 5]
  local numText, denText = match(rate, '(.*) (.*)')
  local num, den, stamp, fresh = tonumber(numText, 16), tonumber(denText, 16), format(' %013x %s', now, rate), nil
  for i = ARGV[r] + 0, ARGV[r + 1] + 0 do
    local key, used, part = KEYS[i], 0, 0
    local value = values and values[i] or not values and attempt('GET', key)
    local ordinary = clear or not unstored and call('EXISTS', KEYS[count + i], value and KEYS[count + i] or key) == 0
    if ordinary and value then
      local usedText, partText, atText, stored = match(value.err or value, '^([^ ]+) ([^ ]+) (.............) (.*)')
      local at = stored == rate and tonumber(atText, 16)
      used = at and tonumber(usedText, 16)
      part = used and tonumber(partText, 16)
      ordinary = part and at <= now
      if ordinary then
        local regained = (now - at) * num + part
        if regained < 2^52 then
          part = regained % den
          used = used - (regained - part) / den
        else
          ordinary = regained > 2.0 * used * den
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
      value = full and fresh or format('%x %x%s', used, part, stamp)
      if full then fresh = value end
      local wait = ceil((1.0 * used * den - part) / num / 1e6)
      if wait ~= seconds then
        seconds = wait
        ttl = format('%d000', min(wait, FOREVER / 1e6))
      end
      if unstored then unstored[#unstored + 1] = ttl else call('PSETEX', key, ttl, value) end
      if values then values[i] = value end
      reply[length] = value
    else
      reply[length] = ''
    end
  end
end
if not unstored then return reply end
