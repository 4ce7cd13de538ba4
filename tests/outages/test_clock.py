"""Nothing stays locked when the clock steps back. Each test leaves Redis as a step of an hour would."""

import time
from types import SimpleNamespace

import pytest
from arq.constants import in_progress_key_prefix

from edge import rate
from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.redis import keys, presence
from workers.state.batch_queue import LEASE_SECONDS, BatchQueue
from workers.state.batches import BatchState
from workers.state.cooldowns import Cooldowns
from workers.transports.failure import Failure

STEP_MS = 3_600_000


async def step_back(store, key):
    await store.ask("PEXPIRE", key, await store.ask("PTTL", key) + STEP_MS)


async def test_a_rate_limit_starts_anew_and_still_limits(store):
    process = SimpleNamespace(store=store, config=Config(tenants={"t": {"requests_per_minute": 2}}))
    await rate.take(process, "t")
    await store.ask("INCRBYFLOAT", keys.RATE("t"), STEP_MS)

    await rate.take(process, "t")
    await rate.take(process, "t")
    with pytest.raises(Refusal, match="2 requests a minute") as refused:
        await rate.take(process, "t")

    assert refused.value.status == 429


async def test_a_batch_keeps_its_pace(store):
    state = BatchState(store, SimpleNamespace(tenant="t"))
    await state.take_slot(1)
    await step_back(store, keys.BATCH_RATE("t"))

    assert not await state.take_slot(1)
    assert 0 < await store.ask("TTL", keys.BATCH_RATE("t")) <= 60


async def test_a_cooldown_is_no_longer_than_it_was(store):
    targets = [SimpleNamespace(lane=name) for name in ("failed", "spare")]
    Cooldowns(store).begin("t", targets[0], Failure(503, b"", {}), 30)
    await step_back(store, keys.cooldown("failed"))

    assert await Cooldowns(store).among("t", targets) == {"failed"}
    assert 0 < await store.ask("TTL", keys.cooldown("failed")) <= 30


async def test_a_dead_workers_signs_of_life_lapse(store):
    presence.show(store, "alive")
    await step_back(store, "alive")

    await presence.dead(store, ["alive"])

    assert await store.ask("PTTL", "alive") <= presence.LIFE_MS


async def test_queued_batches_are_due_and_a_dead_workers_lease_lapses(store):
    later = int(time.time() * 1000) + STEP_MS
    await store.ask("ZADD", keys.BATCH_JOBS, later, "waiting", later, "leased")
    await store.ask("SET", in_progress_key_prefix + "leased", 1, "PX", STEP_MS)

    free = await BatchQueue(store).unclaimed(besides=())

    assert [name for names in free.values() for name in names] == ["waiting"]
    assert await store.ask("TTL", in_progress_key_prefix + "leased") <= LEASE_SECONDS
