"""An export is large, and the aggregator answers every tenant."""

import asyncio

from shared.config.usage import Usage
from shared.usage import remote
from shared.usage.query import Question


async def test_a_tenants_exports_take_turns_and_hold_up_no_other_question(monkeypatch):
    begun = []
    may_end = asyncio.Event()

    async def answer(query, *_, **__):
        begun.append((query.filters["tenant"], query.format))
        await may_end.wait()

    monkeypatch.setattr(remote, "answer", answer)
    asked = [("ada", "csv"), ("ada", "json"), ("bob", "csv"), ("ada", "csv")]
    questions = [Question("calls", [("format", form)], tenant, admin=False) for tenant, form in asked]
    answering = asyncio.gather(*(remote._replied(question, None, Usage()) for question in questions))
    await asyncio.sleep(0)
    assert begun == asked[:3]

    may_end.set()
    await answering
    assert begun == asked
