"""What a later call may need back and its client will not send: tools, reasoning, and where a reply is held."""

import asyncio
from collections.abc import Iterable
from functools import partial

import msgspec
from cachetools import LRUCache
from redis.exceptions import RedisError
from xxhash import xxh3_128_hexdigest

from shared import wire
from shared.redis import keys
from shared.redis.store import Script, Store
from shared.wire import Json
from workers.pipeline.cache.trail import Origin
from workers.pipeline.call import Call
from workers.pipeline.history.chain import History
from workers.pipeline.planning import tools
from workers.pipeline.target import Target
from workers.pipeline.translate import reply_identity

# Gives each value, or ''. A value is renewed once a tenth of its life has passed, to spare Redis's log.
_READ = Script("""
local found = {}
for n, key in ipairs(KEYS) do
  found[n] = redis.call('GET', key) or ''
  if found[n] ~= '' and redis.call('TTL', key) < ARGV[1] / 1.1 then redis.call('EXPIRE', key, ARGV[1]) end
end
return found
""")


class SavedContext:
    def __init__(self, store: Store, life_seconds: float) -> None:
        self._store = store
        self._life = max(1, round(life_seconds * 1.1))
        self._missing: LRUCache[str, bool] = LRUCache(1000)  # Tools that Redis has lost, or was too full for.

    def keep_tools(self, call: Call, target: Target, *, only_renews: bool) -> None:
        if not (toolset := call.history.toolset):
            return
        last = call.trail
        key = _tools_key(call.envelope.tenant, target, toolset)
        was_kept = last and last.target == target.id and last.toolset == toolset and last.had_tools and last.calls > 1
        if only_renews or (was_kept and key not in self._missing):
            self._store.ask("EXPIRE", key, self._life).add_done_callback(partial(self._renewed, key))
        else:
            self._missing.pop(key, None)
            self._store.tell("SET", key, tools.declared(call.history), "EX", self._life)

    async def tools(self, tenant: str, toolset: bytes, targets: Iterable[Target]) -> dict[str, bytes]:
        """By credential."""
        names = {target.account: _tools_key(tenant, target, toolset) for target in targets}
        return {account: value for account, value in zip(names, await self._read(names.values()), strict=True) if value}

    def keep_reasoning(self, call: Call, target: Target, identity: bytes, reasoning: Json) -> None:
        key = _reasoning_key(call, target, len(call.history.blocks), identity)
        self._store.journal.send("SET", key, wire.dumps(reasoning), "EX", self._life)

    async def confirm_reasoning(self, call: Call, target: Target, identity: bytes) -> None:
        """Raises `RedisError` unless `keep_reasoning` took effect. Commands keep their order."""
        if not await self._store.ask("EXISTS", _reasoning_key(call, target, len(call.history.blocks), identity)):
            raise RedisError("a reply's reasoning was not stored")

    async def reasoning(self, names: dict[int, str]) -> dict[int, Json]:
        """What is stored under `reasoning_keys`."""
        found = zip(names, await self._read(names.values()), strict=True)
        return {index: wire.loads(value) for index, value in found if value}

    def keep_origin(self, call: Call, target: Target, reply_id: str) -> None:
        origin = msgspec.msgpack.encode(Origin(call.conversation, call.shard, target.id))
        self._store.tell("SET", _origin_key(call.envelope.tenant, reply_id), origin, "EX", self._life)

    async def origin(self, tenant: str, history: History) -> Origin | None:
        """Of the reply that this request continues."""
        thread = history.request.get("thread")
        reply_id = thread.get("previous_message_id") if isinstance(thread, dict) else None
        reply_id = reply_id or history.request.get("previous_response_id")
        [found] = await self._read([_origin_key(tenant, str(reply_id))])
        return msgspec.msgpack.decode(found, type=Origin) if found else None

    def _renewed(self, key: str, answer: asyncio.Future[int]) -> None:
        if not answer.exception() and not answer.result():
            self._missing[key] = True

    async def _read(self, names: Iterable[str]) -> list[bytes]:
        found: list[bytes] = await self._store.run(_READ, list(names), self._life)
        return found


def reasoning_keys(call: Call, target: Target) -> dict[int, str]:
    """By the index of the turn that the reasoning belongs to."""
    history = call.history
    request = call.history.request
    return {
        index: _reasoning_key(call, target, history.starts[index], reply_identity(part, request.dialect))
        for index, part in enumerate(request.turns)
        if history.turns[index].role == "assistant"
    }


def _tools_key(tenant: str, target: Target, toolset: bytes) -> str:
    return keys.TOOLS(tenant, f"{target.account}:{toolset.hex()}")


def _reasoning_key(call: Call, target: Target, start: int, identity: bytes) -> str:
    # Call ids alone repeat across conversations, and the chain would not outlive a new date in the system prompt.
    before = call.history.blocks[start - 1].digest if start else b""
    name = xxh3_128_hexdigest(before + identity + (start - call.history.head).to_bytes(4, signed=True))
    return keys.REASONING(call.envelope.tenant, f"{target.provider.name}:{name}")


def _origin_key(tenant: str, reply_id: str) -> str:
    return keys.ORIGIN(tenant, xxh3_128_hexdigest(wire.dumps(reply_id)))
