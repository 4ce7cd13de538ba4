"""What a released version stored must open in every later one. Add cases here; change none."""

import json
from pathlib import Path

from tests.gateway.talk import Talk

STORED = Path(__file__).with_name("stored_v1.json")
CONVERSATIONS = ["8e37ea82cdd3b640", "50da46f1091c0033", "a6e58ede2e75c6bd"]


def conversation(dialect):
    talk = Talk(dialect, system="Answer from the tools. " * 300)
    talk.steps = [
        ("user", "Which are open?"),
        ("tool", "call_1", "query", json.dumps([{"id": 7, "open": True}] * 9, indent=8)),
    ]
    return talk


async def restore(bench):
    for key, value in json.loads(STORED.read_text()).items():
        if isinstance(value, dict):
            await bench.store.client.hset(key, mapping={name: bytes.fromhex(field) for name, field in value.items()})
        else:
            await bench.store.client.set(key, bytes.fromhex(value))


async def test_version_1_edits_and_trails_are_found_and_used(bench):
    await restore(bench)
    bench.worker('[compression]\nlevel = "off"')

    for dialect in ("messages", "chat", "responses"):
        await bench.send(conversation(dialect).reply())

    for call in (*bench.anthropic.calls, *bench.openai.calls):
        assert rb"[{\"id\":7,\"open\":true}," in call.raw
    assert [record.conversation for record in await bench.records()] == CONVERSATIONS
