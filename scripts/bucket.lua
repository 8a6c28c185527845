-- A token bucket, short of full by used - part/den tokens at the time at.
-- Value: "used part at num den" in hexadecimal, at in 13 digits. The rate is stored so
-- that a call under another policy can tell.
-- Uses common.lua, keys.lua and rules.lua. refunds.lua adds refund.

local bucket = algorithms[BUCKET]

-- The quotient and remainder of (a*b + c) / d, for b, c and d below 2^45.
-- The remainder is always exact, and the quotient below 2^53.
local function mulAddDiv(a, b, c, d)
  local sum = 1.0 * a * b + c
  local high = 0
  if sum >= 2^52 then
    local quotient, rest = mulAddDiv(floor(a / 32), b, 0, d)
    high = quotient
    sum = rest * 32 + (a % 32) * b + c
  end
  local low = floor(sum / d)
  return high * 32.0 + low, sum - low * d
end

local function refill(s, to)
  local elapsed = to - s.at
  if elapsed <= 0 then return end
  local regained = elapsed * s.num + s.part
  local part = regained % s.den
  local used = s.used - (regained - part) / s.den
  if regained >= 2^52 then
    local tokens, rest = mulAddDiv(elapsed, s.num, s.part, s.den)
    used = s.used - tokens
    part = rest
  end
  s.part = used > 0 and part or 0
  s.used = used > 0 and used or 0
  s.at = to
end

local parsedRates = {}

function bucket.read(s, value)
  s.used = 0
  if not value then return true end
  local used, part, at, rate = match(value, '^([^ ]+) ([^ ]+) (.............) (.*)')
  if not used then return false end
  local known = parsedRates[rate]
  if not known then
    local num, den = match(rate, '^(%x+) (%x+)$')
    if not num then return false end
    known = {tonumber(num, 16), tonumber(den, 16)}
    parsedRates[rate] = known
  end
  s.used = tonumber(used, 16)
  s.part = tonumber(part, 16)
  s.at = tonumber(at, 16)
  s.num = known[1]
  s.den = known[2]
  s.rate = rate
  return s.used and s.part and s.at
end

local function copyBucket(from, to)
  to.used = from.used
  to.part = from.part
  to.at = from.at
  to.num = from.num
  to.den = from.den
  to.rate = from.rate
  return to
end

bucket.copy = copyBucket

-- Restates s at the rate of another bucket or rule.
local function takeRate(s, other)
  if s.den ~= other.den then s.part = mulAddDiv(s.part, other.den, 0, s.den) end
  s.num = other.num
  s.den = other.den
  s.rate = other.rate
end

local function slower(a, b)
  return a.num / a.den < b.num / b.den
end

-- Opens a bucket that was stored at another rate than the rule's, as Open does in the Go
-- package algo, which gives the reasons. The meter is a copy until a charge stores it.
-- For a correction, charged is the rate of the charge, as in OpenToCorrect.
local function openBetween(s, rule, charged)
  local m, known = copyBucket(s, {rule = rule, stored = s}), s.at <= rule.since
  if known then refill(m, min(rule.since, now)) end
  local speedsUp = not slower(rule, s) and (not charged or known and s.rate == charged)
  local slowsDown = slower(rule, s) and known and m.used <= rule.capacity
  if speedsUp or slowsDown then takeRate(m, rule) end
  refill(m, now)
  if m.used == 0 then m.at = now end
  return slower(m, s) and copyBucket(m, s) or m
end

function bucket.open(s, rule, charged)
  s.rule = rule
  if s.used > 0 and s.at - now > SMALL_SETBACK and s.at - now > mulAddDiv(rule.capacity, rule.den, 0, rule.num) then
    s.at = now
  end
  if s.used > 0 and s.rate ~= rule.rate then
    if mulAddDiv(max(now - s.at, 0), s.num, s.part, s.den) < s.used then return openBetween(s, rule, charged) end
    s.used = 0
  end
  if s.used > 0 then refill(s, now) end
  if s.used == 0 then
    s.part = 0
    s.at = now
    s.num = rule.num
    s.den = rule.den
    s.rate = rule.rate
  end
  return s
end

function bucket.overdraw(m, n)
  m.used = m.used + n
  if m.stored then copyBucket(m, m.stored) end
end

function bucket.charge(m, n)
  if m.stored then takeRate(m, m.rule) end
  bucket.overdraw(m, n)
end

-- It puts no bucket in debt. One that is in debt already takes all, or the order in which
-- replicas come back would decide what they are charged.
function bucket.restore(m, n)
  local most = m.used > m.rule.capacity and (MAX_DEBT + 1) * m.rule.capacity or m.rule.capacity
  bucket.overdraw(m, max(min(n, most - m.used), 0))
end

function bucket.soonest(m, need)
  return (m.used + need - m.rule.capacity - 1.0) * m.den / m.num
end

function bucket.encode(m)
  local rule = m.rule
  if m.at ~= now or m.rate ~= rule.rate then return format('%x %x %013x %s', m.used, m.part, m.at, m.rate) end
  rule.layout = rule.layout or format('%%x %%x %013x %s', now, m.rate)
  return format(rule.layout, m.used, m.part)
end

function bucket.write(s, value)
  call('PSETEX', s.key, ttl(s.at - now + (1.0 * s.used * s.den - s.part) / s.num), value)
end

