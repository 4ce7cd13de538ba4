"""Sound requests with one value swapped for another of any type."""

import json
import random

import pytest

from tests.gateway.conftest import CHEAP, DEAR
from tests.gateway.talk import DIALECTS, MARKER, Talk

ODD = [None, True, -1, 1.5, 10**30, "", " ", "\ud83d", "tool", "text", [], [None], [[]], [{}], ["a"], {}, {"type": {}}]
EXTRAS = {"stream": True, "thinking": {"type": "adaptive"}, "tool_choice": "auto", "stream_options": {}, "n": 1}
EXTRAS |= {"cache_control": MARKER, "context_management": {}, "prompt_cache_options": {}, "thread": {}, "speed": "fast"}


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_value_of_the_wrong_type_never_fails_inside_kedge(bench, dialect, rounds=150):
    explicit = '{ provider = "openai", model = "gpt-5.6" }'
    models = f"[models]\na.targets = [{DEAR}]\nb.targets = [{CHEAP}]\nc.targets = [{explicit}, {DEAR}]"
    bench.worker(f'[compression]\nlevel = "dedupe"\n[failover]\nretries = 0\n{models}')
    for provider in (bench.anthropic, bench.openai, bench.cheap):
        provider.model.caching, provider.model.checks_history = "none", False
    draw, talk = random.Random(dialect), Talk(dialect).use_tool().reply().use_tool([{"type": "text", "text": "ok"}])
    for _ in range(rounds):
        body = talk.marked() if dialect == "messages" else talk.body()
        body = json.loads(json.dumps(body | {"model": draw.choice("abc")} | dict(draw.sample(list(EXTRAS.items()), 2))))
        holder, key = draw.choice(list(places(body)))
        holder[key] = draw.choice(ODD)

        answer = await bench.post(body, dialect)

        assert b"Kedge failed" not in answer.body, (key, holder)
