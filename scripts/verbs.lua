-- The verbs of ops.lua beyond take and release.

-- Like take, but charges nothing, and a newcomer with a label always joins.
function verbs.probe(claims, _, ticket)
  local result = judge(claims, ticket)
  if ticket == 0 and claims[1].label ~= '' then result[4] = gates.join(claims) end
  return report(claims, result)
end

-- Answers like take on copies, so that not even a change of rate is stored.
function verbs.peek(claims)
  for _, c in ipairs(claims) do
    if c.state ~= NO_USAGE then
      local copy = {}
      for field, value in pairs(c.state) do copy[field] = value end
      c.state = copy
    end
  end
  return report(claims, judge(claims, 0))
end

-- Extends a lease. One that is gone is put back if it fits, or if forced.
function verbs.renew(claims, lease, _, force)
  epoch.read()
  for _, c in ipairs(claims) do
    c.gone = isSlots(c) and not leases.holds(c.state, lease, c.cost)
    if c.gone and not force and c.state.used + c.cost > c.rule.capacity then return {DENIED} end
  end
  for _, c in ipairs(claims) do
    if isSlots(c) then leases.extend(c.state, lease, c.cost) end
    if c.gone then c.state.used = c.state.used + c.cost end
  end
  return {OK}
end

-- Corrects by cost the charges made at mark.
function verbs.settle(claims)
  for i, c in ipairs(claims) do
    if isRate(c) then
      local s = advance(c)
      local more = min(c.cost, (MAX_DEBT + 1) * c.rule.capacity - s.used)
      if c.cost < 0 then
        s.algorithm.refund(s, -c.cost, c.mark)
        stir(claims, i)
      elseif more > 0 then
        s.algorithm.overdraw(s, more)
      end
    end
  end
  return {OK}
end

-- Adds what fits of usage that has mark left to run, or only raises usage to that.
function verbs.restore(claims, _, _, atLeast)
  for _, c in ipairs(claims) do
    local s = advance(c)
    local n = min(atLeast and c.cost - s.used or c.cost, c.rule.capacity - s.used)
    if n > 0 then s.algorithm.restore(s, n, c.mark) end
  end
  return {OK}
end

function verbs.pause(claims, _, length)
  if length > gates.paused(claims[1].line) then gates.mark(claims[1].line, 'pause', now + length) end
  stir(claims, 1)
  return {OK}
end

function verbs.reset(claims)
  for _, c in ipairs(claims) do
    if isRate(c) then
      c.state.algorithm.read(c.state, false)
      c.state.rule = nil
      c.state.dirty = true
    end
  end
  if claims[1].line.marks.pause then gates.mark(claims[1].line, 'pause', 0) end
  stir(claims, 1)
  return {OK}
end

function verbs.ping(_, _, _, withEpoch)
  if withEpoch then epoch.read() end
  return {OK}
end

