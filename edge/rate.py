"""A tenant's rate limit: a bucket of one minute's requests, which refills evenly and which all edges share."""

from shared.dialects.errors import Refusal
from shared.redis import keys
from shared.redis.store import Script
from shared.server.role import Process

# The key holds the time at which the bucket will be full again. Gives the milliseconds to wait, or 0.
# That time is never over a minute away, unless the clock has stepped back; the bucket then starts anew.
_TAKE = Script("""
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
local stored = tonumber(redis.call('GET', KEYS[1]) or 0)
if stored - now > 60001 then stored = now end
local full = math.max(now, stored) + 60000 / tonumber(ARGV[1])
if full - now > 60000.01 then return math.ceil(full - now - 60000) end
redis.call('SET', KEYS[1], string.format('%.3f', full), 'PX', 61000)
return 0
""")


async def take(process: Process, tenant: str) -> None:
    """Count one request, or raise a `Refusal` that says when to come back."""
    limit = process.config.tenant(tenant).requests_per_minute
    if limit and (wait := await process.store.run(_TAKE, [keys.RATE(tenant)], limit)):
        message = f"Tenant {tenant} may make {limit} requests a minute. Try again in {wait / 1000:.1f} s."
        raise Refusal(429, message, retry_after=wait / 1000, code="rate_limit_exceeded")
