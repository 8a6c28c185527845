-- Takes and releases the slots of calls that have one semaphore each, in the ordinary
-- case: no pause, no expired lease, a clock that has not gone back, a trusted epoch, and
-- nobody but live heirs in line. It is ops.lua for that case, in about half the time.
--
-- An heir is a waiter for one semaphore and nothing else. The release that makes room
-- gives it a lease under its own id, so that no slot stands empty for a round trip. The
-- lease ends when the heir's replica stops counting as alive in the line, so dead heirs
-- cost no more time than other dead waiters.
--
-- KEYS   a semaphore and its gate for each run, then any roster and witness
-- ARGV   1 the number of runs, and 2 to 8 as in replica.lua. Then for each run its
--        capacity, its heirs' shape, its numbers of releases and of takes, a lease for
--        each release, and a lease, its weight and a label for each take.
-- Reply  as in ops.lua, with DIVERTED where that must decide. The news of a lease is
--        "id=used=epoch".
-- A retry is not safe for a take.

local DIVERTED = 3
local attempt, nowText, expiry = redis.pcall, format('%d', -now), now + LEASE
local reply, news, at = {now, '', ''}, {}, 9

for run = 1, ARGV[1] + 0 do
  local key, gate = KEYS[2 * run - 1], KEYS[2 * run]
  local capacity, shape, releases, takes = ARGV[at] + 0, ARGV[at + 1], ARGV[at + 2] + 0, ARGV[at + 3] + 0
  at = at + 4

  local page, marks, due = attempt('ZRANGE', key, '0', '3', 'WITHSCORES'), {used = 0, seen = false, last = 0}, 0
  for i = 1, #page, 2 do
    local score = page[i + 1] + 0
    if score < 0 then marks[page[i]] = -score elseif due == 0 then due = score end
  end
  local ordinary = not page.err and (#page == 0 or marks.seen and marks.seen <= now + SMALL_SETBACK and due > now)
  local waiting = call('EXISTS', gate) == 1
  if waiting then
    local seen = attempt('ZSCORE', gate, 'seen')
    ordinary = ordinary and type(seen) == 'string' and -seen <= now + SMALL_SETBACK and not call('ZSCORE', gate, 'pause')
  end
  local used, last, changed = marks.used, marks.last, false
  local added = {0, 'used', nowText, 'seen', 0, 'last'}

  for i = at, ordinary and at + releases - 1 or 0 do
    if call('ZREM', key, ARGV[i]) == 1 then
      used = used - match(ARGV[i], '%d+$')
      changed = true
    end
  end
  at = at + releases

  -- A release can be repeated, so ops.lua can finish one whose line is not served here.
  local served, emptied = ordinary, false
  if ordinary and waiting and releases > 0 then
    local most = min(max(capacity - used, 0) + 1, DEPTH)
    local line, given = call('ZRANGEBYSCORE', gate, '0', '+inf', 'LIMIT', '0', format('%d', most)), 0
    for i, label in ipairs(line) do
      local id, replica, its, weight = match(label, LABEL)
      if its == shape and used + weight > capacity and i > 1 then break end
      local alive = its == shape and -(call('ZSCORE', gate, replica) or 0) or 0
      served = alive > now and epoch.trusted()
      if not served or used + weight > capacity then break end
      given = i
      -- The lease is there already if a failover has brought the label back.
      if call('ZADD', key, 'NX', format('%d', alive), id .. ' ' .. weight) == 1 then
        used = used + weight
        last = max(last, alive)
        changed = true
        news[replica] = format('%s %s=%d=%s', news[replica] or '', id, used, epoch.text)
      end
    end
    served = served and given < most
    if served and given == #line then
      emptied = true
      waiting = false
    end
    if given > 0 and (waiting or takes > 0) then call('ZREM', gate, unpack(line, 1, given)) end
  end
  for _ = 1, releases do reply[#reply + 1] = {served and OK or DIVERTED} end

  local ticket = nil -- the last in line
  for i = at, at + 3 * takes - 1, 3 do
    local weight, label = ARGV[i + 1] + 0, ARGV[i + 2]
    local verdict, queued = DIVERTED, waiting and 1 or 0
    if ordinary and used + weight > capacity then
      verdict = DENIED
      if label ~= '' then
        ticket = max(now, (ticket or waiting and call('ZRANGE', gate, '-1', '-1', 'WITHSCORES')[2] or 0) + 1)
        if waiting and -(call('ZSCORE', gate, REPLICA) or 0) >= now + LEASE * ALIVE_FOR then
          call('ZADD', gate, format('%d', ticket), label)
        else
          call('ZADD', gate, format('%d', ticket), label, format('%d', -expiry), REPLICA, nowText, 'seen')
          if call('PTTL', gate) * 1000 < LEASE then call('PEXPIRE', gate, ttl(LEASE)) end
        end
        waiting = true
      end
    elseif ordinary and not waiting and epoch.trusted() then
      verdict = OK
      used = used + weight
      last = max(last, expiry)
      changed = true
      added[#added + 1] = format('%d', expiry)
      added[#added + 1] = ARGV[i]
    end
    reply[#reply + 1] = {verdict, queued, 0, label ~= '' and verdict == DENIED and ticket or 0, 0, 0, '', used, due}
  end
  at = at + 3 * takes

  -- Last, because a key that is deleted while its cluster slot moves cannot be used again.
  if emptied and not waiting then call('UNLINK', gate) end
  if changed and used == 0 then
    call('UNLINK', key)
  elseif changed then
    added[1] = format('%d', -used)
    added[5] = format('%d', -last)
    call('ZADD', key, unpack(added))
    if #added > 6 or last > marks.last then call('PEXPIRE', key, ttl(last - now)) end
  end
end

return spread(news, reply)
