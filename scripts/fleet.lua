-- The roster: a sorted set of replicas, scored by when they stop counting as alive.

-- The text is a member and its policy, on two lines. Counts the member as alive for life,
-- or no longer if that is 0. Returns OK, 1 if that is a change, and the roster as
-- members and scores in turn. The flag asks for the epoch.
function verbs.beat(_, text, life, withEpoch)
  local probe = redis.pcall('ZSCORE', ROSTER, '')
  if type(probe) == 'table' and probe.err then return {BROKEN, ROSTER, probe.err} end
  if withEpoch then epoch.read() end
  local member, policy = match(text, '^([^\n]*)\n(.*)$')
  readToken()
  local changed
  if life > 0 then
    changed = call('ZADD', ROSTER, format('%d', now + life), member)
  else
    changed = call('ZREM', ROSTER, member)
  end
  local all, live, last = call('ZRANGE', ROSTER, '0', '-1', 'WITHSCORES'), {}, 0
  for i = 1, #all, 2 do
    last = all[i + 1] + 0
    if last <= now then
      call('ZREM', ROSTER, all[i])
    else
      live[#live + 1] = all[i]
      live[#live + 1] = last
      local sharer = changed == 1 and all[i] ~= member and match(all[i], '^(%S+) fallback$')
      if sharer then redis.pcall('PUBLISH', CHANNEL .. sharer, '') end
    end
  end
  local keep = ttl(last > now and max(last - now, WITNESS_LIFE) or LEASE)
  call('PEXPIRE', ROSTER, keep)
  if policy == '' then
    call('PEXPIRE', WITNESS, keep)
  else
    call('PSETEX', WITNESS, keep, token .. ' ' .. policy)
  end
  return {OK, changed, live}
end

