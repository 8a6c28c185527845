-- The operations of the general script. Each gets the parts of its call and its arguments,
-- and returns a list that starts with a verdict. Uses all the files before it.

local verbs = {}

-- Notes that the usage at a part has changed under its waiters.
local function changed(part)
  if not part.stage then return end
  local q = part.stage.queue
  q.moved = true
  local head = queues.head(q)
  if head then head.refused = false end
end

local function report(c, m, result)
  local value, more = c.rule.algorithm.encode(m)
  result[#result + 1] = value
  result[#result + 1] = more or c.rule.kind == BUCKET and c.side > 0 and ledgerFor(c).total or 0
end

-- Charges parts that judge has found room at. Returns the weight, or 0 if it is not one
-- that could vary.
local function charge(parts, w, lease)
  local granted
  for _, part in ipairs(parts) do
    local q, mine = part.stage.queue, w.ask.parts[part.id]
    local called = mine.last and (queues.scoreOf(q, w) or 0) >= HOLDING
    for i, c in ipairs(part.claims) do
      local least, most = mine.rules[4 * i], mine.rules[4 * i + 1]
      local others = called and (q.called[c.rule.id] or most) - most or 0
      if most > least then granted = max(min(granted or most, c.rule.capacity - c.meter.used - c.reserved - others), least) end
    end
  end
  granted = w.exactly or granted
  for _, part in ipairs(parts) do
    local wanted = w.ask.parts[part.id].rules
    for i, c in ipairs(part.claims) do
      local cost = wanted[4 * i + 1] > wanted[4 * i] and granted or wanted[4 * i]
      if c.rule.kind == SLOTS and cost > 0 then
        c.state.used = c.state.used + cost
        leases.extend(c.state, lease, cost, now + LEASE)
      elseif cost > 0 or c.meter.stored then
        c.rule.algorithm.charge(c.meter, cost)
        c.state.dirty = true
      end
    end
    if w.member then place(part, w, false, true) end
  end
  return granted or 0
end

-- The members of the sender's own waiters that are in the way at a part. The sender can
-- tell whether they have gone, as after a failover that brought one back.
local function oursAt(part, found)
  local q = part.stage.queue
  local list = q.stored and queues.holders(q, 4) or {}
  list[#list + 1] = queues.head(q)
  for _, w in ipairs(list) do
    if w.replica == REPLICA then found[#found + 1] = w.member end
  end
end

-- The earlier of two times, where 0 is none.
local function sooner(a, b)
  return (a == 0 or b > 0 and b < a) and b or a
end

-- The waiter that an attempt is for. A newcomer gets a ticket after all in its queues.
local function arrive(parts, id, ticket, ask)
  local new = ticket == 0
  for i = 1, new and #parts or 0 do ticket = max(ticket, now, parts[i].stage.queue.latest + 1) end
  local w = waiterOf(format('%013x %s %s', ticket, id, ask))
  w.new = new
  w.alive = floor((now + LEASE) / 1000)
  for _, part in ipairs(parts) do
    local q = part.stage.queue
    queues.keepAlive(q)
    if q.lapsed then w.lapsed = true end
  end
  return w
end

-- Decides a call. With an ID it is a waiter's attempt, and leaves the waiter in the queues
-- unless it is granted, or is a newcomer that could not be before its patience ends.
--
-- The action is 'charge', 'reserve' (take the places of a waiter that has passed), 'check'
-- (a charge may follow) or 'look'. Flags are 1 for a waiter that has been sent back, 2 to be
-- told of ours, and 4 for a newcomer to this queue that has its ticket from another.
-- Exactly is the weight to charge if an earlier look has settled that, or 0.
--
-- Returns {OK, weight, missed} and what encode returns for each claim, where missed says
-- that the waiter had been handed a lease already, or that it has taken this ticket.
-- Or returns {DENIED, paused, withheld, ticket, due, missing, ours}, then for each part
-- whether someone is before it and queues.about, and for each claim what encode returns and
-- its Ahead.
-- A retry is not safe if it charges.
function verbs.take(parts, ask, lease, id, ticket, action, flags, paused, patience, exactly)
  local text = ARGV[ASKS + ask]
  local w = id == '' and {ask = parseAsk(text)} or arrive(parts, id, ticket, text)
  local own, newcomer = parts[1], id == '' or ticket == 0 or flags >= 4
  local missing = not newcomer and own.id == 'q' and not queues.scoreOf(own.stage.queue, w)
  if exactly > 0 or w.exactly then w.exactly = exactly > 0 and exactly end
  paused = max(paused, pauseOf(parts))

  if missing and w.ask.handOff then
    local c, weight = own.claims[1], w.ask.parts[own.id].rules[4]
    local head = queues.head(own.stage.queue)
    if not leases.holds(stateFor(c), id, weight) then -- it has lost its place instead
    elseif action ~= 'charge' or paused == 0 and not (head and head.ask.level < w.ask.level) then
      leases.extend(c.state, id, weight, now + LEASE)
      return {OK, 0, 1, c.state.used, c.state.due}
    else
      -- A pause or a higher priority has come since it was handed the lease. Only its own attempt
      -- may give that up, since the reply tells it not to trust news that is still on its way.
      leases.remove(c.state, id, weight)
      changed(own)
    end
  end

  local stop = judge(parts, w, paused, action == 'look')
  if not stop and (action == 'charge' or action == 'reserve') then
    local result = {OK, 0, action == 'reserve' and w.ticket or missing and 1 or 0}
    if action == 'reserve' then stopAt(parts, w, false) else result[2] = charge(parts, w, lease) end
    for _, part in ipairs(parts) do
      for _, c in ipairs(part.claims) do report(c, c.meter, result) end
    end
    return result
  end

  local result = {DENIED, paused, withheld, 0, 0, (missing or w.lapsed) and 1 or 0, {}}
  local hopeless, due = paused > patience, 0
  for _, part in ipairs(parts) do
    local q, wanted = part.stage.queue, w.ask.parts[part.id].rules
    result[#result + 1] = part.queued and 1 or 0
    result[#result + 1] = part.queued and queues.about(q, w) or ''
    for i, c in ipairs(part.claims) do
      local sure, all = 0, 0
      if newcomer then
        local before, everyone = queues.backlog(q, w, c.rule.id, wanted[4 * i])
        sure = before
        all = everyone
      end
      local need = c.reserved + sure + wanted[4 * i]
      if need > c.rule.capacity - c.meter.used and c.rule.algorithm.soonest(c.meter, need) > patience then hopeless = true end
      report(c, c.meter, result)
      result[#result + 1] = c.reserved
      result[#result + 1] = c.reserved + sure
      result[#result + 1] = c.reserved + all
    end
    local older = part.stage.gate.waiter
    due = sooner(due, queues.due(q))
    if older then due = sooner(due, max(part.stage.gate.marks[older.replica] or 0, now)) end
    if flags % 4 >= 2 then oursAt(part, result[7]) end
  end
  result[5] = due
  if w.member and not (w.new and hopeless) then
    stopAt(parts, w, stop, flags % 2 == 1)
    w.refused = not parts[stop].queued -- and so its reply tells it when to try again
    result[4] = w.ticket
    if flags % 4 >= 2 then parts[stop].stage.queue.moved = true end -- in case a wake-up was lost
  end
  return result
end

-- Gives up a lease, if one is named, and the places of a waiter, if one is. Those go to an
-- heir, if there is one: the same waiter under new rules. A retry is safe.
function verbs.release(parts, ask, lease, id, ticket, heirID, heirAsk)
  local text = ARGV[ASKS + ask]
  if id ~= '' and ticket == 0 then ticket = queues.ticketOf(parts[1].stage.queue, id) end
  local w = ticket > 0 and waiterOf(format('%013x %s %s', ticket, id, text))
  local heir = w and heirID and waiterOf(format('%013x %s %s', ticket, heirID, ARGV[ASKS + heirAsk]))
  for _, part in ipairs(parts) do
    local wanted = parseAsk(text).parts[part.id]
    for i, c in ipairs(lease ~= '' and part.claims or {}) do
      local weight = wanted.rules[4 * i]
      if c.rule.kind == SLOTS and weight > 0 then
        if wanted.rules[4 * i + 1] > weight then weight = leases.weightOf(stateFor(c), lease) or weight end
        leases.remove(stateFor(c), lease, weight)
        changed(part)
      end
    end
    if heir and queues.bequeath(part.stage.queue, w, heir) then changed(part) end
    if w and wanted then place(part, w, false, false) end
  end
  return {OK}
end

-- Extends a lease, whose weight under each claim is given. One that is gone is denied,
-- unless it is to be put back: if it fits (1), or whether or not it does (2).
-- A retry is safe.
function verbs.renew(parts, lease, putBack, weights)
  local claims, gone = parts[1].claims, {}
  for i, c in ipairs(claims) do
    gone[i] = not leases.holds(stateFor(c), lease, weights[i])
    if gone[i] and (putBack == 0 or putBack == 1 and c.state.used + weights[i] > c.rule.capacity) then return {DENIED} end
  end
  for i, c in ipairs(claims) do
    c.state.rule = c.rule
    leases.extend(c.state, lease, weights[i], now + LEASE)
    if gone[i] then c.state.used = c.state.used + weights[i] end
  end
  return {OK}
end

-- Sets a pause to last for length if that is longer, or ends it if length is negative.
-- Returns {OK, what was left of it}. A retry is safe.
function verbs.pause(parts, length)
  local stage = parts[1].stage
  local was = gates.paused(stage.gate)
  if length > was or length < 0 and stage.gate.marks.pause then gates.setPause(stage.gate, length > 0 and now + length or 0) end
  if length > 0 then -- those that wait at wider queues must step out of them
    for _, w in ipairs(queues.holders(stage.queue, SERVED)) do tell(w.replica, w.id .. '=paused') end
  end
  changed(parts[1])
  return {OK, was}
end

-- Notes the time of a reset in the key at an index, for as long as a refund of the usage at
-- s could return anything, as forget.go of the Go package algo does.
local function noteReset(index, s)
  local left, noted = call('PTTL', s.key), call('PTTL', KEYS[index])
  if left <= 0 and noted <= 0 then return end
  values[index] = format('%d', now)
  -- A server that is out of memory must still take a reset.
  attempt('PSETEX', KEYS[index], ttl(max(2 * left + 1000, noted) * 1000), values[index])
end

-- Forgets the usage under rates. Notes has the index of each claim's key for noteReset.
-- Returns {OK, how many had any}.
function verbs.reset(parts, notes)
  local cleared = 0
  for i, c in ipairs(parts[1].claims) do
    if c.rule.kind ~= SLOTS then
      local s = stateFor(c)
      noteReset(notes[i], s)
      if s.broken or meterFor(c, true).used > 0 then cleared = cleared + 1 end
      c.rule.algorithm.read(s, false)
      s.broken = nil
      s.exists = true
      s.dirty = true
    end
  end
  changed(parts[1])
  return {OK, cleared}
end

-- Does nothing but read the data marker. Returns {OK, the keys evicted so far}, or -1 for
-- those if it is not asked or cannot tell. A probe is the same, but first writes the marker.
function verbs.watch(_, evictions)
  return {OK, evictions == 1 and marker.server ~= '-' and tonumber(info('stats')('evicted_keys')) or -1}
end

verbs.probe = verbs.watch

