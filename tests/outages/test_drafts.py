"""Redis saves a batch, and its answer is lost. A client that sent the batch again would pay twice."""

import time
from types import SimpleNamespace

import pytest
from redis.exceptions import ConnectionError as Broken

from edge.batches import drafts
from shared.batches.records import DAY, Batch
from shared.config.settings import Config
from shared.dialects.errors import Refusal


async def save(store, answers):
    """Each of the answers says whether it arrives, and no more do. A worker ends an item after each try."""
    now = time.time()
    batch = Batch(id="b", tenant="t", dialect_name="chat", created_at=now, expires_at=now, kept_until=int(now + DAY))
    run = store.run

    async def unreliable(*given):
        answer = await run(*given)
        await store.ask("HINCRBY", batch.key(), "succeeded", 1)
        if not (answers and answers.pop(0)):
            raise Broken
        return answer

    store.run = unreliable
    service = drafts.Drafts(SimpleNamespace(store=store, config=Config()))
    with service.open(batch, "items") as draft:
        await service.append(draft, b"items")
    await service.save(draft, batch.saving("b"))


async def test_saving_is_tried_again_and_undoes_no_progress(store):
    await save(store, [False, True])

    assert (await Batch.find(store, "t", "b")).succeeded == 2


async def test_a_client_is_told_to_look_for_a_batch_that_may_have_been_saved(store, monkeypatch):
    monkeypatch.setattr(drafts, "SAVING_SECONDS", 0.1)

    with pytest.raises(Refusal, match="saving b") as refused:
        await save(store, [])

    assert (refused.value.status, refused.value.headers["x-should-retry"]) == (503, "false")
