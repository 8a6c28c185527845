-- A token bucket, short of full by used - part/den tokens at the time at.
-- Value: "used part at num den" in hexadecimal, at in 13 digits. The rate is stored so
-- that the time before a change of policy counts at the rate that held then.

local bucket = {}
algorithms[BUCKET] = bucket

-- The quotient and remainder of (a*b + c) / d, for b, c and d below 2^45.
-- The remainder is always exact, and the quotient below 2^53.
local function mulAddDiv(a, b, c, d)
  local sum = a * b + c
  local high = 0
  if sum >= 2^52 then
    local quotient, rest = mulAddDiv(floor(a / 32), b, 0, d)
    high = quotient
    sum = rest * 32 + (a % 32) * b + c
  end
  local low = floor(sum / d)
  return high * 32 + low, sum - low * d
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

local function changeRate(s, rule)
  local drained = mulAddDiv(max(now - s.at, 0), s.num, s.part, s.den) >= s.used
  refill(s, (drained or s.at > rule.since) and now or min(rule.since, now))
  s.part = mulAddDiv(s.part, rule.den, 0, s.den)
end

function bucket.advance(s, rule)
  if s.used > 0 and s.at - now > SMALL_SETBACK and s.at - now > mulAddDiv(rule.capacity, rule.den, 0, rule.num) then
    s.at = now
  end
  if s.rate ~= rule.rate or not s.rate then
    rule.rate = rule.rate or format('%x %x', rule.num, rule.den)
    if s.used > 0 and s.rate ~= rule.rate then changeRate(s, rule) end
    s.num = rule.num
    s.den = rule.den
    s.rate = rule.rate
  end
  if s.used > 0 then refill(s, now) end
  if s.used == 0 then
    s.part = 0
    s.at = now
  end
  s.rule = rule
end

function bucket.charge(s, n)
  s.used = s.used + n
end

bucket.overdraw = bucket.charge
bucket.restore = bucket.charge

function bucket.refund(s, n)
  s.used = max(s.used - n, 0)
  if s.used == 0 then s.part = 0 end
end

function bucket.encode(s)
  local rule = s.rule
  if s.at ~= now then return format('%x %x %013x %s', s.used, s.part, s.at, s.rate) end
  rule.layout = rule.layout or format('%%x %%x %013x %s', now, s.rate)
  return format(rule.layout, s.used, s.part)
end

function bucket.write(s, value)
  call('PSETEX', s.key, ttl(s.at - now + (s.used * s.den - s.part) / s.num), value)
end

