-- The operations that change usage after the fact, each exactly once however often it is
-- sent. Uses all the files before it.
--
-- A change has a serial number. The sender's receipts are a sorted set of the numbers that
-- have been applied, scored by themselves, and of "floor", scored by the lowest number that
-- the sender still needs. Anything below that has been applied and acknowledged.

local RECEIPTS, FLOOR = KEYS[STRINGS + sender[10]], sender[11]
local RECEIPTS_LIFE = 3600e6
local lowest

local function firstTime(serial)
  if not lowest then
    lowest = (call('ZSCORE', RECEIPTS, 'floor') or 0) + 0
    local spent = call('ZRANGEBYSCORE', RECEIPTS, '0', format('(%d', FLOOR), 'LIMIT', '0', '1000')
    lowest = max(lowest, FLOOR)
    for i = #spent, 1, -1 do
      if spent[i] == 'floor' then table.remove(spent, i) end
    end
    call('ZADD', RECEIPTS, format('%d', lowest), 'floor')
    callWith('ZREM', RECEIPTS, spent)
    call('PEXPIRE', RECEIPTS, ttl(RECEIPTS_LIFE))
  end
  local number = format('%d', serial)
  return serial >= lowest and call('ZADD', RECEIPTS, number, number) == 1
end

-- Applies edit to the meter of a call's only claim. Returns {OK} and what encode returns.
local function change(parts, serial, charged, edit)
  local c, result = parts[1].claims[1], {OK}
  local m = meterFor(c, false, charged)
  if serial == 0 or firstTime(serial) then
    edit(c, m, c.rule.algorithm)
    c.state.dirty = true
    changed(parts[1])
  end
  report(c, m, result)
  return result
end

-- Corrects an earlier charge by n. Note is the index of the key that has the time of any
-- recent reset. The rest is the charge's Charged, from the Go package algo.
function verbs.correct(parts, serial, note, made, n, left, at, used, part, refunded, num, den)
  return change(parts, serial, format('%x %x', num, den), function(c, m, algorithm)
    if n < 0 and made < (tonumber(values[note] or '') or 0) then -- it has been forgotten
    elseif n < 0 then
      -- Usage that a fallback writes back can move the end of a fixed window that is still open.
      if c.rule.kind == FIXED and sender[12] == 1 and at > now + SMALL_SETBACK then at = max(at, m.at or 0) end
      local earlier = {left = left, at = at, used = used, part = part, refunded = refunded, num = num, den = den}
      algorithm.refund(m, -n, earlier, c.rule.kind == BUCKET and ledgerFor(c))
    else
      local more = max(min(n, (MAX_DEBT + 1) * c.rule.capacity - m.used), 0)
      if more > 0 or m.stored then algorithm.overdraw(m, more) end
    end
  end)
end

-- Adds usage, given as expiry and count in turn from the newest. With no serial number
-- it only raises the usage to the sum of those, which is safe to repeat. Debt is how much
-- of that sum a fixed window owes.
function verbs.restore(parts, serial, debt, entries)
  return change(parts, serial, false, function(c, m, algorithm)
    local sum = 0
    for i = 1, #entries, 2 do
      if c.rule.kind == BUCKET or entries[i] > now then
        sum = sum + entries[i + 1]
        local n = serial > 0 and entries[i + 1] or sum - m.used
        local add = serial == 0 and c.rule.kind == BUCKET and algorithm.overdraw or algorithm.restore
        if n > 0 then add(m, n, entries[i]) end
        if debt > 0 then algorithm.owe(m, debt) end
      end
    end
  end)
end

