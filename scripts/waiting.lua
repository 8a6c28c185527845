-- How a call gets through its queues, as waiter.go of the Go package engine has it.
-- Uses request.lua, states.lua, refunds.lua, leases.lua, gate.lua and queue.lua.
--
-- Go grants a waiter as soon as it can. Here a script that makes room only reserves it for
-- the waiter and wakes that, and the waiter's own attempt is charged. So a waiter that has
-- gone costs nothing. The exception is a waiter for one semaphore, which is handed a lease
-- at once, so that no slot stands empty for a round trip.

local SERVED = 256 -- waiters moved on in one script, beyond those that it runs for

local leases, HOLDING, parseAsk, waiterOf = algorithms[SLOTS], queues.HOLDING, queues.parseAsk, queues.waiterOf

do
  local found, alone = fetch(STRINGS > (marker and 1 or 0) and STRINGS or 0, 0)
  values = found
  clear = alone
end
local noQueues = #KEYS == SETS or call('EXISTS', unpack(KEYS, SETS + 1)) == 0

-- A stage is a queue with its gate, and with what this script's calls say of it: a claim for
-- each rule that they have there, and a call of each shape.
local stages, stageAt, ledgers, calls = {}, {}, {}, {}
local global -- the stage of the global rules, if there is one

local function stageOf(part)
  local stage = stageAt[part[1]]
  if stage then return stage end
  stage = {
    gate = gates.read(KEYS[SETS + part[1]], noQueues), queue = queues.read(KEYS[SETS + part[2]], part[3], noQueues),
    width = part[3] == 'q' and 1 or part[3] == 'q@' and 3 or 2, claims = {}, calls = {},
  }
  stageAt[part[1]] = stage
  stages[#stages + 1] = stage
  if stage.width == 3 then global = stage end
  return stage
end

local function stateFor(c)
  c.state = c.state or stateOf(c.rule, c.rule.kind == SLOTS and STRINGS + c.key or c.key, c.side, c.owner)
  return c.state
end

local function ledgerFor(c)
  ledgers[c.side] = ledgers[c.side] or c.rule.algorithm.readLedger(KEYS[c.side], values[c.side])
  return ledgers[c.side]
end

-- A call is a list of parts, each with its queue's ID, its stage and its claims.
local function callAt(index)
  if calls[index] then return calls[index] end
  local list, parts = request[3][index], {}
  for i = 2, #list do
    local part = {id = list[i][3], stage = list[i][1] > 0 and stageOf(list[i]), claims = {}, queued = false}
    for j = 4, #list[i] do
      local c = list[i][j]
      c = {rule = rules[c[1]], key = c[2], side = c[3], owner = c[4], state = false, meter = false, reserved = 0}
      part.claims[j - 3] = c
      if part.stage then part.stage.claims[c.rule.id] = c end
    end
    if part.stage then part.stage.calls[list[1]] = parts end
    parts[i - 1] = part
  end
  calls[index] = parts
  return parts
end

-- Opens a claim's state. If this is only a look, not even a change of rate is stored.
-- For a correction, charged is the rate at which a bucket was charged.
local function meterFor(c, look, charged)
  local s = stateFor(c)
  if look and c.rule.kind == BUCKET then s = c.rule.algorithm.copy(s, {used = 0, part = 0, at = 0, num = 0, den = 0, rate = false, rule = false}) end
  local m = c.rule.algorithm.open(s, c.rule, charged)
  if not look and m == s and c.rule.kind ~= SLOTS then s.dirty = true end -- which repairs a lost expiry
  return m
end

local function usable(c)
  return c and not stateFor(c).broken and inCalendar(c.rule)
end

local function pauseOf(parts)
  local paused = 0
  for _, part in ipairs(parts) do paused = max(paused, gates.paused(part.stage.gate)) end
  return paused
end

-- Whether w has to stop at a part. Then also whether only time can let it on, so that it
-- needs a timer. It leaves each claim's meter and what is reserved of it in the claim.
local function check(part, w, look)
  local q, wanted, short, timed = part.stage.queue, w.ask.parts[part.id].rules, false, false
  local score = queues.scoreOf(q, w)
  part.queued = queues.blocks(q, w) or not (score and score >= HOLDING) and gates.blocks(part.stage.gate, w.ticket)
  for i, c in ipairs(part.claims) do
    local cost, slots = wanted[4 * i], c.rule.kind == SLOTS
    if w.exactly and wanted[4 * i + 1] > cost then cost = w.exactly end
    c.meter = meterFor(c, look)
    c.reserved = queues.reserved(q, w, c.rule.id)
    local held = slots and cost > 0 and withheld > 0
    if held or c.meter.used + c.reserved + cost > wanted[4 * i + 2] then
      short = true
      timed = timed or held or not slots
    end
  end
  return short or part.queued, timed and not part.queued
end

-- The first part at which w has to stop, if any, and whether it needs a timer there.
local function judge(parts, w, paused, look)
  local stop, timed = paused > 0 and 1, paused > 0
  for i, part in ipairs(parts) do
    local stops, needsTimer = check(part, w, look or paused > 0)
    if stops and not stop then
      stop = i
      timed = needsTimer
    end
  end
  return stop, timed
end

-- Changes w's place at a part to 'waiting', 'holding' or none. Passed says that it has got past.
local function place(part, w, state, passed)
  local q = part.stage.queue
  if passed then queues.pass(q, w) end
  local score = queues.scoreOf(q, w)
  if state == (score and (score >= HOLDING and 'holding' or 'waiting')) then return end
  if score then
    local head = not q.moved and score < HOLDING and queues.head(q)
    queues.leave(q, w, passed)
    q.moved = q.moved or not head or head == w or queues.head(q) ~= head
    if score >= HOLDING and not passed and queues.head(q) then queues.head(q).refused = false end
  end
  if state then queues.enter(q, w, state == 'holding') elseif score then queues.forget(q, w) end
end

-- Has w wait at the part stop, or hold everywhere if there is none. It keeps the places
-- before that by the rule of KeepsPlaces in the Go package core.
local function stopAt(parts, w, stop, sentBack)
  local keeps = not stop or parts[stop].id == 'q@' or sentBack and not parts[stop].queued
  for i = #parts, 1, -1 do
    local part = parts[i]
    if i == stop then
      place(part, w, 'waiting', false)
    elseif (not stop or i < stop) and (keeps or part.id == 'q') then
      place(part, w, 'holding', true)
    else
      place(part, w, false, i < stop and queues.scoreOf(part.stage.queue, w))
    end
  end
end

local function wake(w)
  if not w.woken then tell(w.replica, w.id) end
  w.woken = true
end

-- The lease ends when w's replica stops counting as alive in the queue, so a dead waiter
-- that is handed one costs no more time than any other.
local function handOff(part, w)
  local s, weight, expiry = part.claims[1].state, w.ask.parts[part.id].rules[4], w.alive * 1000
  place(part, w, false, true)
  if not leases.holds(s, w.id, weight) then -- which it does if a failover has brought it back
    s.used = s.used + weight
    leases.extend(s, w.id, weight, expiry)
  end
  tell(w.replica, format('%s=%d=%d=%d=%s', w.id, s.used, now, expiry, marker.id))
end

-- The part of w's call at a stage, with the claims that this script's calls have there.
local function partAt(stage, w)
  local part, wanted = {id = stage.queue.id, stage = stage, claims = {}}, w.ask.parts[stage.queue.id].rules
  for i = 3, #wanted, 4 do part.claims[(i + 1) / 4] = stage.claims[wanted[i]] or false end
  return part
end

-- The parts of w's call from a stage on, if this script has their keys. Waiters that were let
-- past without the rest would race to it. Only where that is in another slot must they.
local function partsFor(stage, w)
  local parts, mine = stage.calls[w.ask.shape], w.ask.parts[stage.queue.id]
  if not parts or #parts < w.ask.count then
    parts = {partAt(stage, w)}
    local wider = not (mine.last or w.ask.spans)
    if wider and not (global and w.ask.parts['q@'] and mine.index == w.ask.count - 1) then return nil end
    if wider then parts[2] = partAt(global, w) end
  end
  for _, part in ipairs(parts) do
    if part.stage.queue.broken or part.stage.gate.broken then return nil end
    for i = 1, #part.claims do
      if not usable(part.claims[i]) or part.claims[i].rule.kind == SLOTS and not marker then return nil end
    end
  end
  return parts
end

-- Moves on the waiters at the head of a queue, for as long as there is room for them.
local function serve(stage)
  local q = stage.queue
  while true do
    local w = queues.head(q)
    if not w or queues.aliveUntil(q, w.replica) <= now then return end
    local parts = SERVED > 0 and not w.ask.paused and partsFor(stage, w)
    if not parts then return w.refused or wake(w) end
    SERVED = SERVED - 1
    w.alive = q.replicas[w.replica].alive
    local stop, timed = judge(parts, w, pauseOf(parts), true)
    if not stop and w.ask.handOff then
      handOff(parts[1], w)
    elseif stop and parts[stop].stage == stage or stop and #parts == 1 then
      return timed and not w.refused and wake(w)
    elseif stop and parts[stop].stage.width == 2 and stage.width == 2 then
      return wake(w) -- only it knows whether it has been sent back before
    else
      stopAt(parts, w, stop, false)
      if timed or not stop then wake(w) end
    end
  end
end

-- Serves the queues that have moved, the narrowest first: a key's next waiter takes its
-- place in a wider queue before that moves.
local function serveAll()
  local width = 1
  while width <= 3 do
    local again = false
    for _, stage in ipairs(stages) do
      if stage.queue.moved and stage.width == width and not (stage.queue.broken or stage.gate.broken) then
        serve(stage)
        stage.queue.moved = false
        again = width > 1
        local older = stage.gate.waiter
        if older then tell(older.replica, older.id) end
      end
    end
    width = again and 1 or width + 1
  end
end

