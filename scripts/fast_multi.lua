-- Decides calls that have rates alone, on keys with no queue and no pause.
-- Uses common.lua, fast.lua, keys.lua, multi_request.lua, rules.lua, states.lua and the three rates.
--
-- Reply  now; a list with 1 for each call admitted and 0 for the rest, empty if all
--        were; then for each claim what encode returned, and the value of a bucket's
--        ledger if it has a key for that. In place of those stands -1 if it has no
--        usage, or an empty string if the general script must decide.
-- A retry is not safe: it charges again.

local strings, claims = request[1], request[3]
local count = #claims / 6
do
  local found, alone = fetch(strings, keyCount)
  values = found
  clear = alone
end

local meters, room, spent, allFit = {}, {}, {}, true
for i = 1, count do
  local at = 6 * i
  local rule = rules[claims[at - 5]]
  room[i] = -1
  meters[i] = false
  if clear or call('EXISTS', KEYS[strings + claims[at - 1]]) == 0 then
    local s = rule.algorithm and stateOf(rule, claims[at - 4], claims[at - 3], claims[at - 2])
    if not s then
      room[i] = 0
    elseif not s.broken and (not rule.ends or s.debt == 0 and inCalendar(rule)) then
      meters[i] = rule.algorithm.open(s, rule)
      room[i] = rule.capacity - meters[i].used
    end
  end
  spent[i] = claims[at]
  allFit = allFit and spent[i] <= room[i]
end

-- A cost of 0 is a charge too, which matters to a bucket between two rates.
local verdicts, charged = {}, {}
if not allFit then
  local calls, at = cjson.decode(ARGV[3]), 1
  for i = 1, count do spent[i] = 0 end
  while calls[at] do
    local last, admitted = at + 2 * calls[at], 1
    for i = at + 1, last, 2 do
      if spent[calls[i]] + calls[i + 1] > room[calls[i]] then admitted = 0 end
    end
    for i = at + 1, last * admitted, 2 do
      spent[calls[i]] = spent[calls[i]] + calls[i + 1]
      charged[calls[i]] = true
    end
    verdicts[#verdicts + 1] = admitted
    at = last + 1
  end
end

local reply, length = {now, verdicts}, 2
for i = 1, count do
  local m = meters[i]
  length = length + 1
  if m then
    local algorithm, charges = m.rule.algorithm, allFit or charged[i]
    if spent[i] > 0 or charges and m.stored then algorithm.charge(m, spent[i]) end
    local value, more = algorithm.encode(m)
    if m.used > 0 and (charges or not m.stored) then algorithm.write(m.stored or m, value) end
    if m.used == 0 and charges and m.stored then call('UNLINK', m.stored.key) end -- the faster rate has refilled it
    if m.rule.kind == BUCKET and claims[6 * i - 3] > 0 then more = sub(values[claims[6 * i - 3]] or '', 1, 45) end
    reply[length] = value
    if more then
      length = length + 1
      reply[length] = more
    end
  else
    reply[length] = room[i] == 0 and -1 or ''
  end
end
return reply
