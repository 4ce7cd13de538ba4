"""Prefixes that different conversations share: which are warm, and who is writing one that is not."""

import asyncio
import time
from collections.abc import Callable, Sequence

from shared.redis import keys
from shared.redis.store import Store
from shared.redis.values import Values
from workers.pipeline.call import Call
from workers.pipeline.history.chain import History
from workers.pipeline.planning.fan_out import shared_prefixes
from workers.pipeline.planning.plan import Plan
from workers.pipeline.target import Target

POLL_SECONDS = 0.025
_WRITING = b"writing"
_BEGUN = b"begun"


class Prefixes:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._clock = clock

    def warm_heads(self, tenant: str, history: History, targets: Sequence[Target]) -> Values[frozenset[str]]:
        """The targets that have reported this history's tools and system prompt as cached."""
        head = history.prefix(history.head)
        ids = {_key(keys.HEAD, tenant, target, head): target.id for target in targets}
        return Values(self._store, ids, self._unexpired)

    def head_is_warm(self, tenant: str, plan: Plan, began: float) -> None:
        ttl = plan.target.provider.cache_ttl_seconds
        head = plan.source.prefix(plan.source.head)
        self._store.tell("SET", _key(keys.HEAD, tenant, plan.target, head), began + ttl, "PX", _ms(ttl))

    async def head_is_busy(self, tenant: str, target: Target, head: bytes) -> bool:
        """Whether calls have used it in the last half of a lifetime, and so are likely to keep it warm."""
        until = float(await self._store.ask("GET", _key(keys.HEAD, tenant, target, head)) or 0)
        return until > self._clock() + target.provider.cache_ttl_seconds / 2

    async def take_turn(self, call: Call, plan: Plan, patience: float, leading: list[str]) -> None:
        """Wait while another call writes a cold prefix of this one. Those that it writes first go into `leading`."""
        deadline = time.monotonic() + patience
        for prefix in shared_prefixes(call, plan) if patience else ():
            key = _key(keys.LEAD, call.envelope.tenant, plan.target, prefix)
            while True:
                claim = self._store.ask("SET", key, _WRITING, "NX", "PX", _ms(patience))
                won, state = await asyncio.gather(claim, self._store.ask("GET", key))
                if won:
                    leading.append(key)
                if won or state == _BEGUN or time.monotonic() > deadline:
                    break
                await asyncio.sleep(POLL_SECONDS)

    def release(self, leading: list[str], plan: Plan, *, written: bool) -> None:
        """Let the others go; or, if nothing was written, let the next of them go first."""
        while leading:
            key = leading.pop()
            if written:
                self._store.tell("SET", key, _BEGUN, "PX", _ms(plan.target.provider.cache_ttl_seconds))
            else:
                self._store.tell("DEL", key)

    def _unexpired(self, heads: list[tuple[str, bytes]]) -> frozenset[str]:
        return frozenset([target for target, until in heads if float(until) > self._clock()])


def _key(kind: keys.TenantKey, tenant: str, target: Target, prefix: bytes) -> str:
    return kind(tenant, f"{target.id}:{prefix.hex()}")


def _ms(seconds: float) -> int:
    return max(1, round(seconds * 1000))
