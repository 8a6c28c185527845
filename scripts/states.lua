-- Finds the state of a claim, reading each key once. Uses common.lua, keys.lua and rules.lua.
--
-- A claim gives its keys as indexes into KEYS: the usage, and two more that are 0 where
-- there are none. For a bucket, side is its ledger. A named window counts apart for each
-- period, though its usage key has only the name. So the period that finds that key free
-- uses it, and any other uses its side key, which has the period too. The third key
-- is the owner of a fixed window.

local FOREIGN = 'WRONGTYPE it holds a value that is not a limiter\'s'

local states = {} -- by index in KEYS
local values, clear

local function readState(index, rule)
  local key, value = KEYS[index], values[index]
  -- With the fields of a bucket from the start, the table need not grow.
  local s = {key = key, used = 0, part = 0, at = 0, num = 0, den = 0, rate = false, rule = false}
  if not rule.algorithm.read(s, value) or rule.kind ~= SLOTS and not (value or clear) and call('EXISTS', key) == 1 then
    s.broken = s.broken or FOREIGN
  end
  states[index] = s
  return s
end

local function stateOf(rule, index, side, owner)
  local s = states[index] or readState(index, rule)
  if side == 0 or rule.kind == BUCKET or s.broken or s.takenBy == rule.id then return s end
  local inUse = s.used > 0 or s.ending
  if s.takenBy or values[side] or states[side] or inUse and rule.algorithm.foreign(s, rule, values[owner]) then
    return states[side] or readState(side, rule)
  end
  s.takenBy = rule.id
  s.owner = KEYS[owner]
  s.owned = values[owner]
  return s
end

