-- The queue of a key, of a scope's value or of the global rules, as queue.go of the Go
-- package engine has it. Uses common.lua, keys.lua, states.lua, request.lua and gate.lua.
--
-- It is a sorted set. A waiter is the member "ticket id ask" in each queue where it has a
-- place, and its score gives its state there:
--   level * BAND + due   waiting. Level 0 is the highest priority. Due is 0 unless a rule
--                        is fair, so equal scores leave the ticket to decide.
--   BEHIND + hash        waiting behind an earlier call of its key, which has the key's turn
--   HOLDING + time       it has passed, and its cost is reserved
-- The other members: "t" and a hash marks a key that has a turn, scored by the cost of its
-- calls; "u" and that has the negated ticket of the call that has the turn, or is to get it;
-- "i" and an ID has the negated ticket of a waiter that may not know it; and the header, which
-- comes first, is JSON with the sums below.
--
-- An ask is the JSON array [level, shape, key's hash, flags, about, part...], with a part for
-- each of the call's queues: [ID, fair cost, then for each rule its ID, cost, most, capacity].
-- Calls of one shape have the same rules and keys. About is for the replicas whose calls
-- stand behind the waiter, to find out what it waits for.

local queues = {}

local BAND = 2^46
local BEHIND, HOLDING, TURNS = 21 * BAND, 22 * BAND, 23 * BAND
local HEADER = '-9000000000000000'
local ALIVE_FOR = 0.7 -- of a lease, at least, after one of a replica's waiters has made an attempt

local asks = {}

local function parseAsk(text)
  local ask = asks[text]
  if ask then return ask end
  local list = cjson.decode(text)
  ask = {
    level = list[1], name = format('%d', list[1]), shape = list[2], hash = list[3], parts = {}, count = #list - 5,
    handOff = list[4] % 2 == 1, spans = list[4] % 4 >= 2, paused = list[4] >= 4, about = list[5],
  }
  for i = 6, #list do ask.parts[list[i][1]] = {index = i - 5, last = i == #list, fair = list[i][2], rules = list[i]} end
  asks[text] = ask
  return ask
end

local waiters = {}

local function waiterOf(member)
  local w = waiters[member]
  if w then return w end
  local ticket, id, replica, ask = match(member, '^(%x+) ((%S*)/%d+) (.*)$')
  w = {member = member, ticket = tonumber(ticket, 16), id = id, replica = replica, ask = parseAsk(ask), new = false, alive = 0}
  waiters[member] = w
  return w
end

queues.HOLDING = HOLDING
queues.parseAsk = parseAsk
queues.waiterOf = waiterOf

-- Changes are kept in q.changes, a score or false by member, until a read needs them stored.
local function flush(q)
  local added, removed = {}, {}
  for member, score in pairs(q.changes) do
    if score then
      added[#added + 1] = format('%d', score)
      added[#added + 1] = member
    else
      removed[#removed + 1] = member
    end
  end
  if q.exists then callWith('ZREM', q.key, removed) end
  callWith('ZADD', q.key, added)
  q.exists = q.exists or #added > 0
  q.changes = {}
end

local function range(q, from, to, most)
  flush(q)
  if not q.exists then return {} end
  return call('ZRANGEBYSCORE', q.key, format('%d', from), format('%d', to), 'WITHSCORES', 'LIMIT', '0', format('%d', most))
end

local function set(q, member, score)
  q.scores[member] = score
  q.changes[member] = score
  q.dirty = true
end

local function scoreOf(q, member)
  if q.scores[member] == nil then
    local score = q.stored and call('ZSCORE', q.key, member)
    q.scores[member] = score and score + 0
  end
  return q.scores[member]
end

-- The score of w here, or false. A caller that does not wait has none.
function queues.scoreOf(q, w)
  if not w.member then return false end
  if w.new then return q.scores[w.member] or false end
  return scoreOf(q, w.member)
end

-- The member that marks the turn of w's key, and the score of the key's calls that are behind.
local function turnOf(w)
  local hash = w.ask.hash + w.ask.level
  return format('t%x', hash), BEHIND + hash
end

-- Whether a later call of w's key has the key's turn.
local function late(q, w)
  return w.member and not w.new and -(scoreOf(q, 'u' .. turnOf(w)) or 0) > w.ticket
end

-- Whether w then goes first, with no turn. Waiters that span slots come in any order, and too
-- many of them would. So those stand behind, and the earliest is given the turn by queues.head.
local function overtaken(q, w)
  return not w.ask.spans and late(q, w)
end

-- The score that w has if it is waiting, or would have if it stopped here now.
local function rankOf(q, w)
  local score, level, fair = queues.scoreOf(q, w), q.levels[w.ask.name], w.ask.parts[q.id].fair
  if score and score < BEHIND then return score end
  if fair > 0 and overtaken(q, w) then return w.ask.level * BAND end
  return w.ask.level * BAND + (fair > 0 and (level and level.clock or 0) + fair or level and level.latest or 0)
end

local function before(score, w, otherScore, other)
  return score < otherScore or score == otherScore and w.ticket < other.ticket
end

-- Has the head change places with an earlier call of its key, if one has come in behind it.
-- Returns the head after that.
local function earliestFirst(q, head)
  local turn, behind = turnOf(head)
  if -(scoreOf(q, 'u' .. turn) or -head.ticket) >= head.ticket then return head end
  local member = range(q, behind, behind, 1)[1]
  local first = member and waiterOf(member).ticket < head.ticket and waiterOf(member) or head
  set(q, 'u' .. turn, -first.ticket)
  if first == head then return head end
  set(q, member, q.scores[head.member])
  set(q, head.member, behind)
  q.page[q.first] = member
  q.moved = true
  return first
end

-- The first of those who have stopped here, and its score. q.page is the start of them.
function queues.head(q)
  if #q.page < q.first and not q.complete then
    q.reads = min(4 * q.reads, 128)
    local page = range(q, 0, BEHIND - 1, q.reads)
    q.page = {}
    q.first = 1
    q.complete = #page < 2 * q.reads
    for i = 1, #page, 2 do
      q.page[#q.page + 1] = page[i]
      q.scores[page[i]] = page[i + 1] + 0
    end
  end
  local member = q.page[q.first]
  if not member then return end
  local head, score = waiterOf(member), q.scores[member]
  if head.ask.spans and head.ask.parts[q.id].fair > 0 and score % BAND > 0 then head = earliestFirst(q, head) end
  return head, score
end

local function wait(q, w, score)
  local level, page, at = q.levels[w.ask.name], q.page, #q.page
  level.latest = max(level.latest, score % BAND)
  set(q, w.member, score)
  while at >= q.first and before(score, w, q.scores[page[at]], waiterOf(page[at])) do at = at - 1 end
  if at < #page or q.complete then table.insert(page, at + 1, w.member) end
end

local function add(sums, id, n)
  local sum = (sums[id] or 0) + n
  sums[id] = sum > 0 and sum or nil
end

-- Adds w to the sums of the header, or takes it off them if sign is -1. What a waiter
-- holds at its last queue it is about to be granted, so that binds every priority.
local function count(q, w, holding, sign)
  local ask, part = w.ask, w.ask.parts[q.id]
  local level = q.levels[ask.name] or {size = 0, holders = 0, clock = 0, latest = 0, waiting = {}, holding = {}}
  q.levels[ask.name] = level
  level.size = level.size + sign
  if holding then
    level.holders = level.holders + sign
    if sign > 0 then level.shape = ask.shape end
  end
  local called = holding and part.last
  local sums, rules = called and q.called or holding and level.holding or level.waiting, part.rules
  for i = 3, #rules, 4 do add(sums, rules[i], sign * rules[called and i + 2 or i + 1]) end
  local replica = q.replicas[w.replica] or {size = 0, alive = w.alive}
  replica.size = replica.size + sign
  q.replicas[w.replica] = replica
end

-- Gives a waiter that is absent a place. w.alive is until when its replica counts as alive.
function queues.enter(q, w, holding)
  local score, part = rankOf(q, w), w.ask.parts[q.id]
  count(q, w, holding, 1)
  q.latest = max(q.latest, w.ticket)
  if part.index == 1 and w.new then set(q, 'i' .. w.id, -w.ticket) end
  if holding then return set(q, w.member, HOLDING + floor(now / 1000)) end
  if part.fair == 0 or score % BAND == 0 then return wait(q, w, score) end
  local turn, behind = turnOf(w)
  local cost = scoreOf(q, turn)
  set(q, turn, min((cost or TURNS) + part.fair, TURNS + BAND))
  if not cost or late(q, w) then set(q, 'u' .. turn, -w.ticket) end
  if cost then return set(q, w.member, behind) end
  wait(q, w, score)
end

-- Moves a fair queue's clock on, for a call that gets past it.
function queues.pass(q, w)
  local level, score = q.levels[w.ask.name], queues.scoreOf(q, w)
  if not level or w.ask.parts[q.id].fair == 0 or score and score >= HOLDING then return end
  level.clock = max(level.clock, rankOf(q, w) % BAND)
  q.dirty = true
  if level.clock < BAND / 2 then return end
  local page, base = range(q, w.ask.level * BAND, (w.ask.level + 1) * BAND - 1, -1), w.ask.level * BAND
  for i = 1, #page, 2 do set(q, page[i], max(page[i + 1] - level.clock, min(page[i + 1] + 0, base + 1))) end
  level.latest = max(level.latest - level.clock, 0)
  level.clock = 0
end

-- Takes w's place away. If it had its key's turn, the key's next call gets that: afresh
-- if w has passed, and otherwise as if w had never been there.
function queues.leave(q, w, passed)
  local score, fair = queues.scoreOf(q, w), w.ask.parts[q.id].fair
  count(q, w, score >= HOLDING, -1)
  set(q, w.member, false)
  if q.page[q.first] == w.member then
    q.first = q.first + 1
  elseif score < BEHIND then
    for i = q.first, #q.page do
      if q.page[i] == w.member then table.remove(q.page, i) end
    end
  end
  if fair == 0 or score >= HOLDING or score < BEHIND and score % BAND == 0 then return end
  local turn, behind = turnOf(w)
  local member = score < BEHIND and range(q, behind, behind, 1)[1]
  set(q, turn, (member or score >= BEHIND) and max((scoreOf(q, turn) or 0) - fair, TURNS))
  if member then
    local following, clock = waiterOf(member), w.ask.level * BAND + q.levels[w.ask.name].clock
    local cost = following.ask.parts[q.id].fair
    wait(q, following, passed and clock + cost or max(score - fair + cost, clock, w.ask.level * BAND + 1))
    set(q, 'u' .. turn, -following.ticket)
  elseif score < BEHIND then
    set(q, 'u' .. turn, false)
  end
end

-- Gives w's place, with any turn, to an heir that has the same ticket, priority and fair cost.
-- Reports whether it did.
function queues.bequeath(q, w, heir)
  local score = queues.scoreOf(q, w)
  if not score or queues.scoreOf(q, heir) then return false end
  count(q, heir, score >= HOLDING, 1)
  count(q, w, score >= HOLDING, -1)
  set(q, heir.member, score)
  set(q, w.member, false)
  queues.forget(q, w)
  for i = q.first, #q.page do
    if q.page[i] == w.member then q.page[i] = heir.member end
  end
  return true
end

-- Forgets the ticket of a waiter that has left the queue of its key.
function queues.forget(q, w)
  if w.ask.parts[q.id].index == 1 then set(q, 'i' .. w.id, false) end
end

function queues.ticketOf(q, id)
  return -(scoreOf(q, 'i' .. id) or 0)
end

-- Whether someone has to go before w, even if there is room for both.
function queues.blocks(q, w)
  local ask, score, part = w.ask, queues.scoreOf(q, w), w.ask.parts[q.id]
  local holding = score and score >= HOLDING
  -- Waiters that span slots race to a wide queue, so the order there is settled only by the charge.
  if holding and part.last and not ask.spans then return false end
  -- A key's calls keep their order. Those of one shape go on to the same queues, which
  -- see to that, and any other waits here until they are through.
  for name, level in pairs(part.index == 1 and not holding and q.levels or {}) do
    if level.holders > 0 and name + 0 <= ask.level and (not w.member or level.shape ~= ask.shape) then return true end
  end
  local head, first = queues.head(q)
  if not head or head == w or head.ask.level > ask.level then return false end
  if head.ask.level < ask.level or not w.member then return true end
  -- A holder keeps its place, unless an earlier call of its key has been sent back.
  if holding then return head.ticket < w.ticket and (part.index == 1 or head.ask.shape == ask.shape) end
  return score and true or before(first, head, rankOf(q, w), w) or part.fair > 0 and scoreOf(q, (turnOf(w))) and not overtaken(q, w)
end

-- What the waiters before w have reserved under a rule.
function queues.reserved(q, w, id)
  local score = queues.scoreOf(q, w)
  local holding = score and score >= HOLDING
  local sum = not holding and q.called[id] or 0
  for name, level in pairs(q.levels) do
    if name + 0 < w.ask.level or name + 0 == w.ask.level and not holding then sum = sum + (level.holding[id] or 0) end
  end
  return sum
end

-- What those who wait before a newcomer will take under a rule: those that nothing can
-- put behind it, and all. Cost is the newcomer's own.
function queues.backlog(q, w, id, cost)
  local sure, all, fair = 0, 0, w.ask.parts[q.id].fair
  for name, level in pairs(q.levels) do
    local waiting = name + 0 <= w.ask.level and level.waiting[id] or 0
    all = all + waiting
    if fair == 0 or name + 0 < w.ask.level then
      sure = sure + waiting
    elseif cost == fair and waiting > 0 then
      sure = sure + min((scoreOf(q, (turnOf(w))) or TURNS) - TURNS, waiting)
    end
  end
  return min(sure, FOREVER), min(all, FOREVER)
end

-- The members of up to most waiters that hold, from the one that has held longest.
function queues.holders(q, most)
  local page, list = range(q, HOLDING, TURNS - 1, most), {}
  for i = 1, #page, 2 do list[#list + 1] = waiterOf(page[i]) end
  return list
end

-- What the asks of those in w's way say about them, unless they have w's own shape: the
-- head, and in the queue of a key also one that has gone on to a wider queue.
function queues.about(q, w)
  local text, others = '', {(queues.head(q))}
  for _, level in pairs(q.id == 'q' and q.levels or {}) do
    if level.holders > 0 and level.shape ~= w.ask.shape then
      others[#others + 1] = queues.holders(q, 1)[1]
      break
    end
  end
  for _, other in ipairs(others) do
    if other.ask.level <= w.ask.level and other.ask.shape ~= w.ask.shape then text = text .. other.ask.about end
  end
  return text
end

-- Times in the header are milliseconds, since JSON keeps only 14 digits.
function queues.aliveUntil(q, replica)
  return q.replicas[replica] and q.replicas[replica].alive * 1000 or 0
end

function queues.keepAlive(q)
  if q.replicas[REPLICA] and queues.aliveUntil(q, REPLICA) < now + LEASE * ALIVE_FOR then
    q.replicas[REPLICA].alive = floor((now + LEASE) / 1000)
    q.dirty = true
  end
end

-- Removes the waiters of dead replicas from the next stretch of the queue.
local function sweep(q)
  local page, kept = call('ZRANGE', q.key, format('%d', q.cursor), format('%d', q.cursor + SWEEP - 1), 'WITHSCORES'), 0
  for i = 1, #page, 2 do
    local score = page[i + 1] + 0
    local w = score >= 0 and score < TURNS and waiterOf(page[i])
    if w and queues.aliveUntil(q, w.replica) <= now then
      if q.scores[w.member] == nil then q.scores[w.member] = score end
      queues.leave(q, w, false)
      queues.forget(q, w)
      if w.ask.parts[q.id].index == 1 then kept = kept - 1 end -- that member came before the cursor
    else
      kept = kept + 1
    end
  end
  q.cursor = #page == 2 * SWEEP and max(q.cursor + kept, 0) or 0
  q.dirty = true
  q.moved = true
end

function queues.read(key, id, absent)
  local page = absent and {} or attempt('ZRANGE', key, '0', '0')
  local stored = page[1]
  local broken = page.err or stored and not match(stored, '^%[%d') and FOREIGN
  local header = stored and not broken and cjson.decode(stored) or {0, '0', 0, {}, {}, {}}
  local q = {
    key = key, id = id, stored = stored, exists = stored, broken = broken, scores = {}, changes = {},
    page = {}, first = 1, reads = 1, complete = not stored,
    latest = tonumber(header[2], 16), -- the last ticket
    cursor = header[3], levels = header[4], called = header[5], replicas = header[6],
  }
  local lag, dead = header[1] - floor(now / 1000), false
  for name, replica in pairs(q.replicas) do
    if lag * 1000 > SMALL_SETBACK then
      replica.alive = replica.alive - lag
      q.dirty = true
    end
    if replica.alive * 1000 <= now then
      dead = true
      q.lapsed = q.lapsed or name == REPLICA
    end
  end
  if dead then sweep(q) end
  return q
end

-- When another replica's waiters here could turn out dead, or 0.
function queues.due(q)
  local due = 0
  for name, replica in pairs(q.replicas) do
    local alive = max(replica.alive * 1000, now)
    if replica.size > 0 and (name ~= REPLICA or alive == now) and (due == 0 or alive < due) then due = alive end
  end
  return due
end

-- Stores what has changed. Returns until when the queue has a live waiter, or 0.
function queues.write(q)
  local expiry = 0
  for name, replica in pairs(q.replicas) do
    if replica.size <= 0 then q.replicas[name] = nil else expiry = max(expiry, replica.alive * 1000) end
  end
  for name, level in pairs(q.levels) do
    if level.size <= 0 then q.levels[name] = nil end
  end
  if expiry <= now then
    if q.exists then call('UNLINK', q.key) end
    return 0
  end
  if not q.dirty then return expiry end
  local header = cjson.encode({floor(now / 1000), format('%x', q.latest), q.cursor, q.levels, q.called, q.replicas})
  q.changes[header] = HEADER + 0
  flush(q)
  if q.stored and q.stored ~= header then call('ZREM', q.key, q.stored) end
  call('PEXPIRE', q.key, ttl(expiry - now))
  return expiry
end

return queues
