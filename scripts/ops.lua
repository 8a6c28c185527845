-- Runs a batch of operations in order, reading and writing each key once.
--
-- work   operations [verb, text, number, flag, claim...], where a claim is the six
--        values key, rule, cost, mark, gate, label. Key and gate index KEYS.
--        The gate is 0 for a claim in the same line as the one before.
-- Reply  now, the epoch if it was looked up, news for the caller's own waiters,
--        and a list per operation: {BROKEN, key, why}, or what its verb returns.
-- A retry is safe except for take, settle and restore.

local rules = decodeRules()
local states, lines = {}, {} -- by index in KEYS
local opened = {}            -- the gates read, in order

local rates = false
for _, rule in ipairs(rules) do rates = rates or rule.kind ~= SLOTS and rule.kind ~= UNLIMITED end
local values, clear = {}, false
if rates then
  local found, alone = fetch(#KEYS)
  values = found
  clear = alone
end

local NO_USAGE = {used = 0}

local function stateAt(index, rule)
  local key, value = KEYS[index], values[index]
  local s = {key = key, stored = value, algorithm = rule.algorithm}
  if not rule.algorithm.read(s, value) or rule.kind ~= SLOTS and not (value or clear) and call('EXISTS', key) == 1 then
    s.broken = s.broken or FOREIGN
  end
  states[index] = s
  return s
end

local function gateAt(index)
  local g = gates.read(KEYS[index], clear and not values[index])
  lines[index] = g
  opened[#opened + 1] = g
  return g
end

-- Returns the claims of op, or nil and the set or state that cannot be used.
local function open(op)
  local claims, line = {}, nil
  for i = 5, #op, 6 do
    local key, rule, gate = op[i], rules[op[i + 1]], op[i + 4]
    local s = key == 0 and NO_USAGE or states[key] or stateAt(key, rule)
    if gate > 0 then line = lines[gate] or gateAt(gate) end
    if s.broken or line and line.broken then return nil, s.broken and s or line end
    claims[#claims + 1] = {
      state = s, rule = rule, cost = op[i + 2], mark = op[i + 3], line = line, opens = gate > 0, label = op[i + 5],
    }
  end
  return claims
end

local function isRate(c)
  return c.state ~= NO_USAGE and c.rule.kind ~= SLOTS
end

local function isSlots(c)
  return c.rule.kind == SLOTS and c.cost > 0
end

local function advance(c)
  local s = c.state
  if s ~= NO_USAGE and s.rule ~= c.rule then s.algorithm.advance(s, c.rule) end
  if isRate(c) then s.dirty = true end
  return s
end

-- Notes that the line of claims[i] should move, and that these claims have the
-- shape of its label.
local function stir(claims, i)
  local c = claims[i]
  c.line.moved = true
  if c.label ~= '' then
    c.line.claims = claims
    c.line.first = i
  end
end

-- Decides without charging. Returns {verdict, queued, paused, ticket, due, rejoined, ours},
-- where queued has a bit for each line with someone ahead, due is when that waiter
-- could turn out dead, and ours is "claim label" if it is one of this replica's.
local function judge(claims, ticket)
  local verdict, queued, paused, due, rejoined, ours, slots = OK, 0, 0, 0, 0, '', false
  for _, c in ipairs(claims) do
    if advance(c).used + c.cost > c.rule.capacity then verdict = DENIED end
    slots = slots or isSlots(c)
  end
  for i, c in ipairs(claims) do
    if c.opens then
      if c.label ~= '' and ticket > 0 and gates.stand(c.line, c.label, ticket) and i == 1 then rejoined = 1 end
      local head = gates.ahead(c.line, claims, i, ticket)
      if head then
        queued = queued + 2^(i - 1)
        due = c.line.backlog and now or c.line.marks[head.replica] or now
        if ours == '' and c.label ~= '' and head.replica == REPLICA then ours = i .. ' ' .. head.member end
      end
      paused = max(paused, gates.paused(c.line))
    end
  end
  if queued > 0 or paused > 0 then
    verdict = DENIED
  elseif verdict == OK and slots and not epoch.trusted() then
    verdict = WITHHELD
  end
  return {verdict, queued, paused, ticket, due, rejoined, ours}
end

local function report(claims, result)
  for _, c in ipairs(claims) do
    local s = c.state
    if s ~= NO_USAGE then
      local value, at = s.algorithm.encode(s)
      result[#result + 1] = value
      result[#result + 1] = at
    end
  end
  return result
end

-- Takes back any lease that quick_slots.lua gave to the waiter of claim c. An heir that
-- looks may have missed the news, and stands in its old place again.
local function reclaim(c)
  local id = match(c.label, '^(%S+) H')
  if id and leases.holds(c.state, id, c.cost) then
    leases.remove(c.state, id, c.cost)
    c.line.moved = true
  end
end

local verbs = {}

-- Charges all the claims or none. A caller stands in each line for which it has
-- a label until it is admitted, or beyond that if it is to stay.
function verbs.take(claims, lease, ticket, stay)
  if ticket > 0 then reclaim(claims[1]) end
  local result = judge(claims, ticket)
  if result[1] ~= OK then
    if ticket == 0 and claims[1].label ~= '' then result[4] = gates.join(claims) end
    return report(claims, result)
  end
  for i, c in ipairs(claims) do
    if isSlots(c) then
      leases.extend(c.state, lease, c.cost)
      c.state.used = c.state.used + c.cost
    elseif c.cost > 0 and isRate(c) then
      c.state.algorithm.charge(c.state, c.cost)
    end
    if c.label ~= '' and ticket > 0 and not stay then
      gates.leave(c.line, c.label)
      stir(claims, i)
    end
  end
  return report(claims, result)
end

-- Gives up a lease, if there is one, and the places of the labels if leaving.
function verbs.release(claims, lease, _, leaving)
  for i, c in ipairs(claims) do
    if lease ~= '' and isSlots(c) then
      leases.remove(c.state, lease, c.cost)
      stir(claims, i)
    end
    if leaving and c.label ~= '' then gates.leave(c.line, c.label) end
  end
  return {OK}
end

