-- What leases and gates have in common. Each is one sorted set, in which members
-- with a negative score are marks: numbers about the set, negated so that they
-- come first and are read along with its first entries.

local FOREIGN = 'WRONGTYPE it holds a value that is not a limiter\'s'

-- Reads the members at ranks from and on, up to size of them, into set.marks
-- and set.entries. Sets set.complete at the end, or set.broken on an error.
local function readPage(set, from, size)
  local page = redis.pcall('ZRANGE', set.key, from == 0 and '0' or format('%d', from), format('%d', from + size - 1), 'WITHSCORES')
  set.broken = page.err
  set.complete = #page < 2 * size
  for i = 1, #page, 2 do
    local score = page[i + 1] + 0
    if score < 0 then
      set.marks[page[i]] = -score
      set.markCount = set.markCount + 1
    else
      set.entries[#set.entries + 1] = {member = page[i], score = score}
    end
  end
end

-- Marks a set whose marks have all been read as broken if it is someone else's.
local function vouch(set)
  if not set.marks.seen and set.markCount + #set.entries > 0 then set.broken = FOREIGN end
end

-- How far the clock has been set back since the set was written, if by a lot.
local function setback(set)
  local lag = (set.marks.seen or now) - now
  return lag > SMALL_SETBACK and lag or 0
end

