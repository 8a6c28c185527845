-- A fixed window that ends at the time at.
-- Value: a counter, raised by INCRBY, that expires with the window. A key in
-- debt outlives its window, and holds "used debt at capacity period" in
-- hexadecimal instead. A counter does not show its period, so the window of a named
-- rule has a second key, its owner, that holds the period in decimal.
-- Uses common.lua, keys.lua and rules.lua.

local fixed = algorithms[FIXED]

local END_JITTER = 1e6
local BRIEF = 2000 -- a period too short to tell its windows apart by a time to live
local DAY = 86400e6
local DAYLIGHT_SAVING = 7200e6 -- can lengthen a day or a week, whose count is shared with the same outside a time zone

function fixed.read(s, value)
  s.used = 0
  s.debt = 0
  s.counted = false -- the counter as stored, while INCRBY can update it
  s.ending = nil    -- a counter with no time left
  if not value then return true end
  if match(value, '^%d+$') then
    local left = call('PTTL', s.key)
    if left == -1 then -- it has lost its expiry, which open and write repair
      s.used = tonumber(value)
      s.at = now + FOREVER
    elseif left > 0 then
      s.used = tonumber(value)
      s.counted = s.used
      s.at = now + left * 1000
    else
      s.ending = tonumber(value)
    end
    return true
  end
  local used, debt, at, capacity = match(value, '^(%x+) (%x+) (%x+) (%x+) %x+$')
  if not used then return false end
  s.used = tonumber(used, 16)
  s.debt = tonumber(debt, 16)
  s.at = tonumber(at, 16)
  s.size = tonumber(capacity, 16)
  return true
end

-- The period that an owner holds. A calendar's comes a day too long, and a day or a week
-- in a time zone shares its count with the same window outside one.
local function periodText(rule)
  return format('%d', rule.ends and rule.period <= 8 * DAY and rule.period - DAY or rule.period)
end

-- A counter without an owner is from a release that wrote none.
function fixed.foreign(s, rule, owner)
  if owner then return owner ~= periodText(rule) end
  return s.at - now > rule.period + SMALL_SETBACK
end

-- The end of the window that opens at the time given.
local function windowEnd(rule, start)
  for _, at in ipairs(rule.ends or {}) do
    if at > start then return at end
  end
  return rule.aligned and (floor(start / rule.period) + 1) * rule.period or start + rule.period
end

local function openWindow(s)
  s.at = windowEnd(s.rule, now)
  s.counted = false
end

-- The end of a counter that has no time left, or 0 if that has passed. It can be ahead, since the
-- clock moves on during a script, and miniredis rounds down.
local function lastMoment(s, rule)
  local exact = rule.period <= BRIEF and attempt('PEXPIRETIME', s.key) -- which Redis 6.2 lacks
  if type(exact) == 'number' then return exact * 1000 end
  local at = windowEnd(rule, now)
  return rule.aligned and at - now < min(max((rule.period - 1000) / 2, 100), END_JITTER) and at or 0
end

function fixed.open(s, rule)
  s.rule = rule
  local last = s.ending and lastMoment(s, rule) or 0
  if last > now then
    s.used = s.ending
    s.counted = s.ending
    s.at = last
  end
  s.ending = nil
  -- A time to live gives the end only roughly. One that fell just short of an aligned window's
  -- would be followed by a window of a millisecond, which would pay off a window's debt.
  local at = s.counted and rule.aligned and windowEnd(rule, now)
  if at and math.abs(at - s.at) < (rule.ends and END_JITTER or 1000) then s.at = at end
  while s.used > 0 and now >= s.at do -- debt fills the windows that follow, back to back
    s.used = s.debt
    s.debt = max(s.debt - s.size, 0)
    s.at = rule.ends and windowEnd(rule, s.at) or s.at + rule.period
  end
  if s.debt > 0 then
    s.used = s.used - max(s.debt - MAX_DEBT * rule.capacity, 0)
    s.debt = min(s.debt, MAX_DEBT * rule.capacity, max(s.used - rule.capacity, 0))
  end
  local beyond = s.used > 0 and s.at - now - rule.period - SMALL_SETBACK or 0
  if beyond > 0 and (beyond > DAYLIGHT_SAVING or rule.period ~= DAY and rule.period ~= 7 * DAY) then openWindow(s) end
  return s
end

function fixed.charge(s, n)
  if s.used == 0 then openWindow(s) end
  s.used = s.used + n
end

function fixed.refund(s, n, charge)
  if s.used > 0 and s.at <= charge.at + min(floor(s.rule.period / 2), END_JITTER) then
    s.used = max(s.used - n, 0)
    s.debt = max(s.debt - n, 0)
  end
end

function fixed.overdraw(s, n)
  fixed.charge(s, n)
  s.debt = min(s.debt + n, max(s.used - s.rule.capacity, 0))
end

-- Unless it follows the clock, the window lasts as long as the one that n was admitted in.
function fixed.restore(s, n, expiry)
  local ends = min(expiry + 1000, now + s.rule.period)
  local moves = not s.rule.aligned and (s.used == 0 or ends > s.at)
  fixed.charge(s, n)
  if moves then
    s.at = ends
    s.counted = false
  end
end

-- Has at least that much of the usage last into the windows that follow.
function fixed.owe(s, debt)
  s.debt = max(s.debt, min(debt, s.used - s.rule.capacity))
end

function fixed.soonest(s, need)
  if s.rule.ends or s.used == 0 then return 0 end
  return s.at - now + (ceil((s.used + need) / s.rule.capacity) - 2) * s.rule.period
end

function fixed.encode(s)
  if s.debt > 0 then
    return format('%x %x %x %x %x', s.used, s.debt, s.at, s.rule.capacity, s.rule.period), s.at
  end
  return s.used, s.used > 0 and s.at or 0
end

function fixed.write(s, value)
  local period = s.rule.period
  local expiry = floor((s.at + ceil(s.debt / s.rule.capacity) * period) / 1000)
  if s.debt > 0 or not s.counted then
    call('SET', s.key, s.debt > 0 and value or format('%d', value), 'PXAT', format('%d', expiry))
  elseif value ~= s.counted then
    -- Redis expires no key during a script, so this is the counter that was read.
    call('INCRBY', s.key, value == s.counted + 1 and '1' or format('%d', value - s.counted))
  end
  if s.owner and not (s.owned and s.counted and s.debt == 0) then
    call('SET', s.owner, periodText(s.rule), 'PXAT', format('%d', expiry))
  end
end

