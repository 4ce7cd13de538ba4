"""Redis, with a timeout on every call, followed through failovers."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from weakref import WeakSet

import structlog
from redis.asyncio import Redis
from redis.asyncio.sentinel import SentinelConnectionPool
from redis.exceptions import NoScriptError, RedisError

from shared.redis import address, faults, keys
from shared.redis.journal import Journal
from shared.redis.link import Argument, Link

Answer = TypeVar("Answer")

WATCH_SECONDS = 0.5
# How often a new connection is made, to see where the URL leads now. Sentinel lets the old primary take writes for
# seconds after a planned failover, and those are lost.
LOOK_SECONDS = 3
SENTINEL_LOOK_SECONDS = 1
RETURN_SECONDS = 2  # After a restart or failover, other processes have this long to store again what it lost.
log = structlog.get_logger()


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.digest = hashlib.sha1(source.encode()).hexdigest()


class Store:
    """`client` is an ordinary pooled client. `ask`, `tell`, `run` and `journal` share one `Link`, and keep order."""

    def __init__(self, url: str) -> None:
        self._pool = address.pool_for(url)
        self._links: WeakSet[Link] = WeakSet()
        self._link = self.link()
        self._server = b""  # The last one that took writes.
        self.client = Redis(connection_pool=self._pool)
        self.journal = Journal(self._link)
        self.replaced_at = float("-inf")  # When a restart or failover was last noticed, by `time.monotonic`.
        self.ask = self._link.ask
        self.tell = self._link.tell
        self.flush = self._link.flush

    def link(self, timeout_seconds: float = address.TIMEOUT_SECONDS) -> Link:
        """A connection of the caller's own, for commands that block or subscribe."""
        link = Link(self._pool, timeout_seconds)
        self._links.add(link)
        return link

    @property
    def server(self) -> bytes:
        """Changes with each restart or failover, so what was read from Redis may be remembered under it."""
        return self._link.server

    @property
    def is_settled(self) -> bool:
        """False from the loss of a server until every process has had time to send its journal to the next."""
        return self._link.server == self._server and time.monotonic() >= self.replaced_at + RETURN_SECONDS

    async def run(self, script: Script, keys: list[str], *arguments: Argument) -> Any:
        try:
            return await self.ask("EVALSHA", script.digest, len(keys), *keys, *arguments)
        except NoScriptError:
            return await self.ask("EVAL", script.source, len(keys), *keys, *arguments)

    async def run_journaled(self, script: Script, keys: list[str], *arguments: Argument) -> Any:
        answer = await self.run(script, keys, *arguments)
        self.journal.keep("EVAL", script.source, len(keys), *keys, *arguments)
        return answer

    async def watch(self) -> None:
        """Keep every connection on the primary. One that only reads or listens would never learn of a failover."""
        await asyncio.gather(self._leave_replicas(), self._follow_the_url())

    async def close(self) -> None:
        self.journal.resend()
        with contextlib.suppress(RedisError):
            await self.ask("PING")  # All that was told before has then been run.
        self._link.close()
        await address.close(self._pool)

    async def _leave_replicas(self) -> None:
        while True:
            try:
                await self.ask("DEL", keys.NOTHING)
            except RedisError as fault:
                if faults.cause_of(fault) == faults.REPLICA:
                    await self._leave(list(self._links))
            else:
                await self._catch_up()
            await asyncio.sleep(WATCH_SECONDS)

    async def _catch_up(self) -> None:
        is_replaced = bool(self._server) and self._server != self._link.server
        self._server = self._link.server
        if is_replaced:
            log.info("Redis has restarted or failed over")
            self.replaced_at = time.monotonic()
            self.journal.replay()
            await self._leave(self._not_on(self._server))
        self.journal.resend()

    async def _follow_the_url(self) -> None:
        """A primary that has been replaced may not know it, and go on taking writes."""
        period = SENTINEL_LOOK_SECONDS if isinstance(self._pool, SentinelConnectionPool) else LOOK_SECONDS
        while "path" not in self._pool.connection_kwargs:
            await asyncio.sleep(period - time.time() % period)  # All look at once, or each primary would keep some.
            with contextlib.closing(Link(self._pool)) as newest, contextlib.suppress(RedisError):
                before = {link: link.server for link in self._links}  # One that connects meanwhile may know better.
                await newest.ask("DEL", keys.NOTHING)
                if strays := [link for link in self._not_on(newest.server) if link.server == before.get(link)]:
                    await self._leave(strays)

    def _not_on(self, server: bytes) -> list[Link]:
        return [link for link in self._links if server and link.server and link.server != server]

    async def _leave(self, links: list[Link]) -> None:
        for link in links:
            link.close()
        with contextlib.suppress(RedisError):
            await self._pool.disconnect()


async def patiently(write: Callable[[], Awaitable[Answer]]) -> Answer:
    """Wait for Redis to return, with a write that may be repeated and must not be given up."""
    while True:
        try:
            return await write()
        except RedisError:
            await asyncio.sleep(0.5)
