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
  if to > s.at then
    local tokens, part = 0, (to - s.at) * s.num + s.part
    if part >= s.den then
      local whole, rest = mulAddDiv(to - s.at, s.num, s.part, s.den)
      tokens = whole
      part = rest
    end
    s.part = tokens < s.used and part or 0
    s.used = tokens < s.used and s.used - tokens or 0
    s.at = to
  end
end

function bucket.read(s, value)
  s.used = 0
  if not value then return true end
  local used, part, at, rate = match(value, '^(%x+) (%x+) (%x+) (.*)')
  if not used then return false end
  s.used = tonumber(used, 16)
  s.part = tonumber(part, 16)
  s.at = tonumber(at, 16)
  if rate ~= s.rate then
    local num, den = match(rate, '^(%x+) (%x+)$')
    if not num then return false end
    s.num = tonumber(num, 16)
    s.den = tonumber(den, 16)
    s.rate = rate
  end
  return s.at ~= nil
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
  rule.stamp = rule.stamp or format(' %013x %s', now, s.rate)
  return format('%x %x', s.used, s.part) .. (s.at == now and rule.stamp or format(' %013x %s', s.at, s.rate))
end

function bucket.write(s, value)
  call('PSETEX', s.key, ttl(s.at - now + (s.used * s.den - s.part) / s.num), value)
end

