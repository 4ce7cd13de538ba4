"""The batches that wait for a turn in arq's queue, and which of them a worker takes."""

import contextlib
import time
from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable

import msgspec
from arq.constants import in_progress_key_prefix, job_key_prefix
from arq.jobs import DeserializationError, deserialize_job_raw

from shared.redis import keys
from shared.redis.store import Store

LEASE_SECONDS = 4
LONGEST_DEFER_SECONDS = 60
MOST_JOBS = 8
MOST_CONSIDERED = 1000  # Of one tenant's, in one look.


class BatchQueue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tenants: dict[str, str] = {}  # By job.

    async def unclaimed(self, besides: Container[str]) -> dict[str, deque[str]]:
        """Each tenant's jobs that are due and that no worker has a lease on, longest due first."""
        due = await self._due()
        considered = defaultdict(list)
        for name in due:
            considered[self._tenants[name]].append(name)
        names = [name for theirs in considered.values() for name in theirs[:MOST_CONSIDERED]]
        free = defaultdict[str, deque[str]](deque)
        for name, lease in zip(names, await self._read(in_progress_key_prefix, names), strict=True):
            if lease:  # A clock that stepped back has lengthened it.
                self._store.tell("EXPIRE", in_progress_key_prefix + name, LEASE_SECONDS, "LT")
            elif name not in besides:
                free[self._tenants[name]].append(name)
        return free

    def take(self, free: dict[str, deque[str]], running: Iterable[str]) -> list[str]:
        """Room goes to the tenant with the fewest jobs here. One that has none gets a turn even if there is no room."""
        counts = Counter(self._tenants.get(name, "") for name in running)
        taken = []
        while waiting := [tenant for tenant, names in free.items() if names]:
            tenant = min(waiting, key=counts.__getitem__)
            if counts[tenant] and counts.total() >= MOST_JOBS:
                break
            taken.append(free[tenant].popleft())
            counts[tenant] += 1
        return taken

    async def _due(self) -> list[str]:
        now = time.time() * 1000
        too_late = now + 2000 * LONGEST_DEFER_SECONDS  # Only a step of a clock puts a job off for so long.
        for name in await self._store.ask("ZRANGEBYSCORE", keys.BATCH_JOBS, too_late, "+inf"):
            self._store.tell("ZADD", keys.BATCH_JOBS, "XX", int(now), name)
        due = [name.decode() for name in await self._store.ask("ZRANGEBYSCORE", keys.BATCH_JOBS, 0, now)]
        new = [name for name in due if name not in self._tenants]
        self._tenants.update(zip(new, map(_tenant_of, await self._read(job_key_prefix, new)), strict=True))
        self._tenants = {name: self._tenants[name] for name in due}
        return due

    async def _read(self, prefix: str, names: list[str]) -> list[bytes | None]:
        return list(await self._store.ask("MGET", *(prefix + name for name in names))) if names else []


def _tenant_of(job: bytes | None) -> str:
    """Empty for a job that has expired or cannot be read, which arq removes when it is started."""
    with contextlib.suppress(DeserializationError, IndexError):
        return str(deserialize_job_raw(job or b"", deserializer=msgspec.msgpack.decode)[1][1])
    return ""
