"""Plays recorded calls through a worker's own gateway in virtual time, and sends each directly as well."""

import asyncio
import contextlib
import json
import math
import tempfile
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from kedge.processes import data_folder, memory_redis
from kedge.processes.private_redis import PrivateRedis
from kedge.replay.bills import Charge, as_sent_directly, charge
from kedge.replay.providers import simulated
from kedge.replay.recorded import Notes, Recorded
from kedge.simulator import Rejected, Reply, ToolCall
from kedge.simulator.server import Simulator
from shared.config.settings import DEFAULT_TENANT, Config
from shared.dialects.errors import error_message
from shared.queue.protocol import MAX_BODY_BYTES, Envelope
from shared.redis import keys
from shared.redis.store import Store
from shared.usage.record import STREAM_FIELD, Record
from workers.assembly import build_gateway
from workers.gateway import Gateway
from workers.pipeline.history.request import Request
from workers.pipeline.translate import Ineligible
from workers.sink import Collected
from workers.spending.meter import Meter


class Played(NamedTuple):
    call: Recorded
    model: str
    direct: Charge
    recorded: Charge | None
    records: list[Record]  # Kedge's attempts for this call, and its pings after it.


@dataclass
class SizedReply(Reply):
    size: int = 0

    @property
    def tokens(self) -> int:
        return self.size


@dataclass
class Clock:
    now: float

    def __call__(self) -> float:
        return self.now


async def play(config: Config, calls: Iterable[Recorded], start: float, notes: Notes) -> list[Played]:
    """`calls` are in the order of their times."""
    clock = Clock(start)
    async with simulated(config, clock) as (offline, simulators), _memory_store() as store:
        gateway = build_gateway(offline, store, Meter(store), clock=clock)
        player = Player(gateway, store, clock, simulators)
        try:
            for number, call in enumerate(calls):
                await player.wait_until(call.at)
                try:
                    await player.play(str(number), call)
                except (Rejected, ValueError, RecursionError) as fault:
                    notes.skipped[call.place] = str(fault)
            await player.wait_until(math.inf)  # Kedge cannot know that the last call was the last.
        finally:
            await gateway.close()
    return list(player.played.values())


class Player:
    def __init__(self, gateway: Gateway, store: Store, clock: Clock, simulators: dict[str, Simulator]) -> None:
        self._gateway = gateway
        self._store = store
        self._clock = clock
        self._simulators = simulators
        self.played: dict[str, Played] = {}

    async def wait_until(self, at: float) -> None:
        """Send the pings that fall due meanwhile, and collect what was metered."""
        keep_warm = self._gateway.sender.keep_warm
        store = self._store
        while (due := keep_warm.next_due()) is not None and due < at:
            self._clock.now = due
            await asyncio.gather(*keep_warm.renew_due())
        self._clock.now = at
        entries, _ = await asyncio.gather(store.ask("XRANGE", keys.USAGE, "-", "+"), store.ask("DEL", keys.USAGE))
        for _, fields in entries:
            record = msgspec.msgpack.decode(fields[fields.index(STREAM_FIELD) + 1], type=Record)
            if record.request_id in self.played:
                self.played[record.request_id].records.append(record)

    async def play(self, name: str, call: Recorded) -> None:
        """A call that fails either way is in neither bill."""
        body = {key: value for key, value in call.body().items() if key not in ("stream", "stream_options")}
        envelope = Envelope(name, DEFAULT_TENANT, call.dialect)
        sink = Collected()
        # A file can hold NaN, which `wire` would write as null.
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        raw = text.encode(errors="backslashreplace")
        if len(raw) > MAX_BODY_BYTES:
            raise ValueError(f"the request is above Kedge's limit of {MAX_BODY_BYTES >> 20} MB")
        output = max(1, call.output_tokens)  # Kedge would take a count of none for a missing one, and estimate it.
        for simulator in self._simulators.values():
            simulator.script.clear()
            simulator.script.append(SizedReply("Done.", [ToolCall("tool", {})] * call.calls_tool, size=output))
        await self._gateway.answer(envelope, raw, sink, patience=0)
        await self._store.ask("PING")  # Or its writes could time out while the direct call is billed.
        if sink.status != 200:
            raise ValueError(f"refused with {sink.status}: {error_message(bytes(sink.body))}")
        request = Request.of(envelope.dialect, body)
        for target in self._gateway.preparer.catalog.targets(envelope, request):
            with contextlib.suppress(Ineligible):
                cache = self._simulators[target.provider.name].model
                bill = cache.serve(*as_sent_directly(request, target), call.at, "direct")
                recorded = Charge(call.usage, target.cost(call.usage)) if call.usage else None
                self.played[name] = Played(call, body["model"], charge(target, bill, output), recorded, [])
                return
        raise ValueError("no target could take it without Kedge")


@contextlib.asynccontextmanager
async def _memory_store() -> AsyncIterator[Store]:
    """fakeredis in this process, so that nothing of a conversation reaches the disk."""
    with tempfile.TemporaryDirectory(prefix="kedge-") as name, data_folder.claimed(Path(name)) as folder:
        server = asyncio.create_task(memory_redis.serve(str(folder.socket)))
        while not folder.socket.exists():
            for failed in (await asyncio.wait([server], timeout=0.01))[0]:
                failed.result()
        store = Store(PrivateRedis(None, folder.redis, folder.socket).url)
        try:
            yield store
        finally:
            await store.close()
            server.cancel()
