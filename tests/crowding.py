"""Fills a real Redis to a share of its memory."""

import contextlib


@contextlib.asynccontextmanager
async def filled(redis, key, share):
    await redis.setrange(key, 40 << 20, "x")  # Sending it would leave Redis a buffer as large.
    await redis.config_set("maxmemory", round((await redis.info("memory"))["used_memory"] / share))
    try:
        yield
    finally:
        await redis.config_set("maxmemory", 0)
