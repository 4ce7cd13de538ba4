"""Redis, with a timeout on every call."""

import contextlib
import hashlib
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import NoScriptError, OutOfMemoryError, RedisError

from shared.dialects.errors import Refusal, unavailable
from shared.redis.link import TIMEOUT_SECONDS, Argument, Link


def refusal_for(fault: RedisError) -> Refusal:
    full = isinstance(fault, OutOfMemoryError) or "OOM" in str(fault)
    return unavailable("Kedge's Redis is full." if full else "Kedge cannot use its Redis.")


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.digest = hashlib.sha1(source.encode()).hexdigest()


class Store:
    """`client` is an ordinary pooled client. `ask`, `tell` and `run` share one `Link`, and so keep their order."""

    def __init__(self, url: str) -> None:
        self.client: Redis = Redis.from_url(url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS)
        self._link = self.link()
        self.ask = self._link.ask
        self.tell = self._link.tell
        self.flush = self._link.flush

    def link(self, timeout_seconds: float = TIMEOUT_SECONDS) -> Link:
        """A connection of the caller's own, for commands that block or subscribe."""
        return Link(self.client.connection_pool, timeout_seconds)

    async def run(self, script: Script, keys: list[str], *arguments: Argument) -> Any:
        try:
            return await self.ask("EVALSHA", script.digest, len(keys), *keys, *arguments)
        except NoScriptError:
            return await self.ask("EVAL", script.source, len(keys), *keys, *arguments)

    async def close(self) -> None:
        with contextlib.suppress(RedisError):
            await self.ask("PING")  # All that was told before has then been run.
        self._link.close()
        await self.client.aclose()
