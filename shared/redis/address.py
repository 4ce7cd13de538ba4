"""From a URL to connections: `redis://`, `rediss://`, `unix://`, or either of the first two with `+sentinel`.

redis+sentinel://[[USER]:PASSWORD@]HOST[:26379][,HOST[:26379]...]/NAME[/DB][?sentinel_password=...]
"""

import asyncio
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool

from shared import keepalive

TIMEOUT_SECONDS = 3.0
SENTINEL_TIMEOUT_SECONDS = 1.0  # Short, so that there is time to ask the next one.
SENTINEL_PORT = 26379
_SENTINEL = "+sentinel"


class _Sentinels(Sentinel):
    def __init__(self, hosts: list[tuple[str, int]], settings: dict[str, Any]) -> None:
        super().__init__(hosts, sentinel_kwargs=settings)  # type: ignore[no-untyped-call]
        self._asking = asyncio.Lock()

    async def discover_master(self, service_name: str) -> Any:
        async with self._asking:  # redis-py reorders its list after each search, and two at once can lose an entry.
            return await super().discover_master(service_name)


class _Closable(AbstractConnection):
    """On Python 3.11, redis-py raises `AttributeError` if a failover closes a connection just as a write begins."""

    async def _send_packed_command(self, command: Iterable[bytes]) -> None:
        if not self.is_connected:
            raise ConnectionResetError("The connection was closed")
        await super()._send_packed_command(command)


def pool_for(url: str) -> ConnectionPool:
    """Raises `ValueError` or `TypeError` for a URL that cannot be read. Their words may hold the password."""
    scheme, _, rest = url.partition("://")
    if scheme in (f"redis{_SENTINEL}", f"rediss{_SENTINEL}"):
        pool = _sentinel_pool(scheme.removesuffix(_SENTINEL), rest)
    else:
        pool = ConnectionPool(**_settings(url))
    pool.connection_class = type(pool.connection_class.__name__, (pool.connection_class, _Closable), {})
    return pool


async def close(pool: ConnectionPool) -> None:
    await pool.aclose()
    if isinstance(pool, SentinelConnectionPool):
        for sentinel in pool.sentinel_manager.sentinels:
            await sentinel.aclose()


def _settings(url: str) -> dict[str, Any]:
    given: dict[str, Any] = dict(parse_url(url))
    settings: dict[str, Any] = _timeouts(TIMEOUT_SECONDS)
    if not url.startswith("unix://"):
        settings |= {"socket_keepalive": True, "socket_keepalive_options": keepalive.OPTIONS}
    if url.startswith("rediss://"):
        # Unless it is told otherwise, redis-py 5 accepts a certificate that was issued to any host.
        settings["ssl_check_hostname"] = given.get("ssl_cert_reqs") != "none"
    return settings | given


def _timeouts(seconds: float) -> dict[str, float]:
    return {"socket_timeout": seconds, "socket_connect_timeout": seconds}


def _sentinel_pool(scheme: str, rest: str) -> ConnectionPool:
    location, _, query = rest.partition("?")
    authority, _, path = location.partition("/")
    login, _, hosts = authority.rpartition("@")
    name, _, database = path.partition("/")
    if not name:
        raise ValueError("the primary has no name")
    settings = _settings(f"{scheme}://{login}@/{database}?{query}")
    settings["ssl"] = settings.pop("connection_class", None) is not None
    their_own = {part: settings.pop(f"sentinel_{part}", None) for part in ("username", "password")}
    transport = {setting: value for setting, value in settings.items() if setting.startswith(("ssl", "socket_"))}
    sentinels = _Sentinels(
        [_host_and_port(host) for host in hosts.split(",")],
        transport | _timeouts(SENTINEL_TIMEOUT_SECONDS) | their_own,
    )
    return SentinelConnectionPool(unquote(name), sentinels, **settings)


def _host_and_port(text: str) -> tuple[str, int]:
    parts = urlsplit(f"//{text.strip()}")
    if not parts.hostname:
        raise ValueError("a Sentinel has no host")
    return parts.hostname, parts.port or SENTINEL_PORT
