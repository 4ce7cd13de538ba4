"""A credential from a cloud's library. The libraries block, so one thread fetches it for all the calls that wait."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

RENEW_SECONDS = 200  # Before its expiry. Each library has a new token to give by then.
SAFE_SECONDS = 10  # Before its expiry, for the call to arrive in.
PAUSE_SECONDS = 5.0  # After a fetch that failed or did not help.
WAIT_SECONDS = 30.0

log = structlog.get_logger()


class Signable(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    region: str | None


@dataclass(frozen=True, eq=False)
class Lease:
    authorize: Callable[[Signable], Mapping[str, str]] = field(repr=False)  # Gives the headers to add.
    expires_at: float

    @classmethod
    def of_token(cls, token: str, expires_at: float) -> "Lease":
        return cls(lambda _: {"authorization": f"Bearer {token}"}, expires_at)


Source = Callable[[], Lease]


class NoCredential(Exception):
    """None could be had. The library's reason is its cause, which is for the operator's eyes only."""


class Outage(NoCredential):
    """The service that gives credentials did not answer."""


class Credential:
    def __init__(self, provider: str, sign_in: Callable[[], Source], clock: Callable[[], float] = time.time) -> None:
        """`sign_in` looks for an identity afresh. Both it and its source may block."""
        self._provider = provider
        self._sign_in = sign_in
        self._clock = clock
        self._source: Source | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._fault = NoCredential()
        self._lease: Lease | None = None
        self._usable_until = -math.inf
        self._fetch_at = -math.inf
        self._rejected_at = -math.inf

    async def lease(self) -> Lease:
        """Raises `NoCredential`. A call waits only if the last lease can no longer be used."""
        now = self._clock()
        if now >= self._fetch_at and not self._fetching:
            self._fetching = asyncio.create_task(self._renew())
        if now >= self._usable_until:
            self._lease = None
        if not self._lease and self._fetching:
            await asyncio.wait([self._fetching], timeout=WAIT_SECONDS)  # It goes on if this call is cancelled.
        if not self._lease:
            raise Outage if self._fetching else type(self._fault)
        return self._lease

    def reject(self, lease: Lease) -> bool:
        """The cloud has refused it. Returns whether another is worth asking for."""
        if lease is not self._lease:
            return True
        if self._clock() < self._rejected_at + PAUSE_SECONDS:
            return False
        self._rejected_at = self._clock()
        self._source = None  # It would give the same again, and a file may hold a newer key by now.
        self._lease = None
        self._fetch_at = -math.inf
        return True

    async def _renew(self) -> None:
        try:
            lease = await asyncio.to_thread(self._fetch)
        except Exception as fault:  # Each library raises many kinds, and those of whatever it calls.
            log.warning("no credential: `kedge check` says why", provider=self._provider, fault=type(fault).__name__)
            self._fault = fault if isinstance(fault, Outage) else NoCredential()
            self._source = None
            self._fetch_at = self._clock() + PAUSE_SECONDS
        else:
            life = lease.expires_at - self._clock()
            self._lease = lease
            self._usable_until = lease.expires_at - min(SAFE_SECONDS, life / 4)
            self._fetch_at = lease.expires_at - min(RENEW_SECONDS, life / 2)
        finally:
            self._fetching = None

    def _fetch(self) -> Lease:
        source = self._source = self._source or self._sign_in()
        return source()
