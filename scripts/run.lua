-- Runs the operations of ops.lua, writes what they changed, and tells the waiters.

local reply = {now, '', ''}
for i, op in ipairs(request[2]) do
  local claims, unusable = open(op)
  if claims then
    reply[i + 3] = verbs[op[1]](claims, op[2], op[3], op[4] == 1)
  else
    reply[i + 3] = {BROKEN, unusable.key, unusable.broken}
  end
end

for _, s in pairs(states) do
  if s.dirty and s.used > 0 then
    s.algorithm.write(s, (s.algorithm.encode(s)))
  elseif s.dirty and s.stored then
    call('UNLINK', s.key)
  end
end

local news = {} -- by replica
local function wake(w)
  news[w.replica] = (news[w.replica] or '') .. ' ' .. w.id
end
for _, g in ipairs(opened) do
  if g.moved then gates.wake(g, wake) end
  if g.dirty or g.left or g.moved and g.markCount > 0 then gates.write(g) end
end
return spread(news, reply)
