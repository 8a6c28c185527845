-- Whether this is still the store that the replicas know.
--
-- The witness is the string "token policy": its token is made up by whoever finds
-- no data, so a new token shows that the data was lost. An epoch is "server/token",
-- where server changes with a restart or a failover. On Cluster, the count of
-- flushes stands in for the token.

local epoch = {}

local TRUSTED, NEW_TOKEN = ARGV[5], ARGV[6]
local ROSTER, WITNESS = KEYS[ARGV[7] + 0], KEYS[ARGV[7] + 1]
local ON_CLUSTER = ARGV[8] == '1' -- where most scripts cannot reach the witness
local WITNESS_LIFE = 600e6

local token

local function readToken()
  if token then return token end
  local value = redis.pcall('GET', WITNESS)
  token = type(value) == 'string' and match(value, '^(%x+) ')
  if not token then
    -- With the roster still there, only the witness was evicted.
    token = call('EXISTS', ROSTER) == 1 and match(TRUSTED, '/(%x+)') or NEW_TOKEN
    call('PSETEX', WITNESS, ttl(WITNESS_LIFE), token .. ' ')
  end
  return token
end

-- The value that follows name in a section of INFO, which a user may not be allowed.
local function info(section, ...)
  local text, values = redis.pcall('INFO', section), ''
  for _, name in ipairs(type(text) == 'string' and {...} or {}) do
    local _, at = string.find(text, name, 1, true)
    values = values .. '-' .. (at and match(text, '^%x+', at + 1) or '')
  end
  return values
end

-- Looks the epoch up, once, and leaves it in epoch.text.
function epoch.read()
  epoch.text = epoch.text or sub(info('server', 'run_id:'), 1, 13) .. '/' ..
    (ON_CLUSTER and info('commandstats', 'flushall:calls=', 'flushdb:calls=') .. '.' or readToken())
  return epoch.text
end

-- Whether the caller has had time to put its leases back since any loss of data.
function epoch.trusted()
  return string.find(TRUSTED, epoch.read(), 1, true) or TRUSTED == ''
end

-- Publishes each replica's news, and completes the reply with the epoch and the caller's.
local function spread(news, reply)
  for replica, text in pairs(news) do
    -- Waiters also poll, so a user without the right to publish loses nothing but time.
    if replica ~= REPLICA then redis.pcall('PUBLISH', CHANNEL .. replica, text) end
  end
  reply[2] = epoch.text or ''
  reply[3] = news[REPLICA] or ''
  return reply
end

