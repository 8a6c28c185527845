-- A gate: the queue of a key or of a scope's value, as a sorted set of labels
-- "replica/number shape cost,cost" scored by ticket. Labels of one shape claim
-- the same rules and keys, at the costs given.
-- Marks: pause (its end), seen (the last write), and for each replica the time
-- until which its waiters count as alive, so that one write keeps them all.
-- The key expires with the last of those times.

local gates = {}

local PAGE = 8
local sweepable = 256 -- dead waiters removed in one script

local function readMore(g)
  readPage(g, g.markCount + #g.entries, max(PAGE, #g.entries))
end

function gates.read(key, absent)
  local g = {key = key, marks = {}, markCount = 0, entries = {}, complete = absent}
  while not g.complete and #g.entries == 0 do readMore(g) end
  vouch(g)
  local lag = setback(g)
  for name, time in pairs(g.marks) do
    g.marks[name] = time - lag
    if lag > 0 or time <= now and name ~= 'seen' then g.dirty = not g.broken end
  end
  return g
end

function gates.paused(g)
  return max((g.marks.pause or 0) - now, 0)
end

function gates.mark(g, name, time)
  g.marks[name] = time
  g.dirty = true
end

local function parseLabel(w)
  local id, replica, shape, costs = match(w.member, LABEL)
  w.id = id
  w.replica = replica
  w.shape = shape
  w.costs = costs
  return w
end

-- The ith waiter, with the dead ones before it removed. When this script has
-- removed its fill, a dead one is returned, and g.backlog set.
local function waiterAt(g, i)
  while true do
    if i > #g.entries and not g.complete then readMore(g) end
    local w = g.entries[i]
    if not w or (g.marks[(w.id and w or parseLabel(w)).replica] or 0) > now then return w end
    if sweepable == 0 then
      g.backlog = true
      return w
    end
    local dead = {}
    repeat
      dead[#dead + 1] = table.remove(g.entries, i).member
      w = g.entries[i]
    until not w or #dead == sweepable or (g.marks[parseLabel(w).replica] or 0) > now
    call('ZREM', g.key, unpack(dead))
    sweepable = sweepable - #dead
    g.moved = true
  end
end

local function indexOf(g, label)
  local entries = g.entries
  for i = 1, #entries do
    if entries[i].member == label then return i end
  end
end

function gates.keepAlive(g)
  if (g.marks[REPLICA] or 0) < now + LEASE * ALIVE_FOR then gates.mark(g, REPLICA, now + LEASE) end
end

local function lastTicket(g)
  if g.last then return g.last end
  if g.complete then return g.entries[1] and g.entries[#g.entries].score or 0 end
  return (call('ZRANGE', g.key, '-1', '-1', 'WITHSCORES')[2] or 0) + 0
end

-- Puts a newcomer at the end of its own line, and returns its ticket, which is also
-- later than any in the wider lines that it may come to stand in.
function gates.join(claims)
  local g, label, ticket = claims[1].line, claims[1].label, now
  for _, c in ipairs(claims) do
    if c.opens then ticket = max(ticket, lastTicket(c.line) + 1) end
  end
  gates.keepAlive(g)
  g.last = ticket
  call('ZADD', g.key, format('%d', g.last), label)
  if g.complete then g.entries[#g.entries + 1] = {member = label, score = g.last} end
  return g.last
end

-- Has a waiter stand at the place of its ticket. Returns true if it was missing.
function gates.stand(g, label, ticket)
  gates.keepAlive(g)
  if indexOf(g, label) or call('ZADD', g.key, 'NX', format('%d', ticket), label) == 0 then return false end
  g.entries = {}
  g.complete = false
  g.last = nil
  return true
end

function gates.leave(g, label)
  if call('ZREM', g.key, label) == 1 then
    local i = indexOf(g, label)
    if i then table.remove(g.entries, i) end
    g.moved = true
    g.left = true
  end
end

local parsedCosts = {}

-- Adds w's costs to sums, and says whether the claims from first on still have
-- room; and if not, which claim lacks it.
local function roomFor(w, claims, first, sums)
  local costs = parsedCosts[w.costs] or cjson.decode('[' .. w.costs .. ']')
  parsedCosts[w.costs] = costs
  for j = 1, #costs do
    local c = claims[first + j - 1]
    sums[j] = (sums[j] or 0) + costs[j]
    if c.state.used + sums[j] > c.rule.capacity then return false, c end
  end
  return true
end

-- The waiter that the caller must let go first, if any, at the gate of
-- claims[first]. A waiter need not wait for others of its shape when there is
-- room for them all: this lets a line move faster than one place a round trip.
function gates.ahead(g, claims, first, ticket)
  local head, label = waiterAt(g, 1), claims[first].label
  if not head or head.member == label then return nil end
  if label == '' then return (ticket == 0 or head.score < ticket) and head or nil end
  if ticket == 0 and not g.complete then return head end -- a long line is not worth reading to its end
  local me, sums = parseLabel({member = label}), {}
  if not roomFor(me, claims, first, sums) then return head end
  for i = 1, DEPTH do
    local w = waiterAt(g, i)
    if not w or w.member == label then return nil end
    if w.shape ~= me.shape or not roomFor(w, claims, first, sums) then break end
  end
  return head
end

-- Calls wake for the waiters that should look again. If g.claims, from g.first
-- on, have their shape, that is all those with room. Otherwise it is the head.
function gates.wake(g, wake)
  local shape, sums = g.claims and match(g.claims[g.first].label, ' (%S+) '), {}
  for i = 1, DEPTH do
    local w = waiterAt(g, i)
    if not w then return end
    if w.shape ~= shape then return i == 1 and wake(w) end
    local room, short = roomFor(w, g.claims, g.first, sums)
    -- A head that lacks slots here is woken by a release. Any other needs to
    -- look, to set its timer.
    if not room then return i == 1 and not (short.rule.kind == SLOTS and short.line == g) and wake(w) end
    wake(w)
  end
end

function gates.write(g)
  local waiting, last = waiterAt(g, 1), 0
  local scored, stale = {format('%d', -now), 'seen'}, {}
  for name, time in pairs(g.marks) do
    if name == 'seen' then -- written above
    elseif time > now and (waiting or name == 'pause') then
      scored[#scored + 1] = format('%d', -time)
      scored[#scored + 1] = name
      last = max(last, time)
    else
      stale[#stale + 1] = name
    end
  end
  if last == 0 then return call('UNLINK', g.key) end
  if not g.dirty then return end
  call('ZADD', g.key, unpack(scored))
  if #stale > 0 then call('ZREM', g.key, unpack(stale)) end
  call('PEXPIRE', g.key, ttl(last - now))
end

