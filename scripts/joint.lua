-- Decides calls that have rates alone, on keys with no queue and no pause.
--
-- KEYS   n keys of usage, then their gates
-- work   for each of the n: a rule, a gate, and the sum of the costs. A call's own gate,
--        where it has no rule, stands among the n under an unlimited rule.
-- ARGV   2 a JSON array with, for each call, its number of claims and then a key and a
--        cost for each. It is read only if not all the calls fit.
-- Reply  now; a list with 1 for each call admitted and 0 for the rest, empty if all
--        were; then for each key what encode returned, or -1 if it has no usage, or
--        an empty string if ops.lua must decide.
-- A retry is not safe: it charges again.

local rules, keys = decodeRules(), request[2]
local count = #keys / 3
local values, clear = fetch(count)

local states, room, spent, allFit = {}, {}, {}, true
for i = 1, count do
  local rule, gate = rules[keys[3 * i - 2]], KEYS[keys[3 * i - 1]]
  local algorithm = rule.algorithm
  -- With the fields of a bucket from the start, the table need not grow.
  local s = {key = KEYS[i], used = 0, part = 0, at = 0, num = 0, den = 0, rate = false, rule = false}
  room[i] = -1
  states[i] = false
  if clear or call('EXISTS', gate, values[i] and gate or s.key) == 0 then
    if not algorithm then
      room[i] = 0
    elseif algorithm.read(s, values[i]) then
      algorithm.advance(s, rule)
      room[i] = rule.capacity - s.used
      states[i] = s
    end
  end
  spent[i] = keys[3 * i]
  allFit = allFit and spent[i] <= room[i]
end

local verdicts = {}
if not allFit then
  local calls, at = cjson.decode(ARGV[2]), 1
  for i = 1, count do spent[i] = 0 end
  while calls[at] do
    local last, admitted = at + 2 * calls[at], 1
    for i = at + 1, last, 2 do
      if spent[calls[i]] + calls[i + 1] > room[calls[i]] then admitted = 0 end
    end
    for i = at + 1, last * admitted, 2 do spent[calls[i]] = spent[calls[i]] + calls[i + 1] end
    verdicts[#verdicts + 1] = admitted
    at = last + 1
  end
end

local reply, length = {now, verdicts}, 2
for i = 1, count do
  local s = states[i]
  length = length + 1
  if s then
    local algorithm = s.rule.algorithm
    if spent[i] > 0 then algorithm.charge(s, spent[i]) end
    local value, time = algorithm.encode(s)
    if s.used > 0 then algorithm.write(s, value) end
    reply[length] = value
    if time then
      length = length + 1
      reply[length] = time
    end
  else
    reply[length] = room[i] == 0 and -1 or ''
  end
end
return reply
