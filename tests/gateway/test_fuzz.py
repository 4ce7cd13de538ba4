"""Sound requests with one value swapped for another of any type."""

import itertools
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.gateway.conftest import CHEAP, DEAR
from tests.gateway.talk import DIALECTS, MARKER, Talk, words

ODD = [None, True, -1, 1.5, 10**30, "", " ", "\ud83d", "tool", "text", [], [None], [[]], [{}], ["a"], {}, {"type": {}}]
EXTRAS = {"stream": True, "thinking": {"type": "adaptive"}, "tool_choice": "auto", "stream_options": {}, "n": 1}
EXTRAS |= {"cache_control": MARKER, "context_management": {}, "prompt_cache_options": {}, "thread": {}, "speed": "fast"}
CONFIG = f"""
[compression]
level = "dedupe"
[failover]
retries = 0
[models]
dear.targets = [{DEAR}]
cheap.targets = [{CHEAP}]
either.targets = [{{ provider = "openai", model = "gpt-5.6" }}, {DEAR}]
"""
MODELS = {
    "messages": ["dear", "cheap", "either"],
    "chat": ["dear", "cheap", "either"],
    "responses": ["cheap", "either"],
}
TENANTS = (f"tenant-{number}" for number in itertools.count())


@pytest.fixture
async def providers(bench):
    bench.worker(CONFIG)
    simulators = [bench.anthropic, bench.openai, bench.cheap]
    for simulator in simulators:
        simulator.model.checks_history = False
    bench.openai.model.caching = "explicit"
    return simulators


def sound_body(dialect, model):
    talk = Talk(dialect, model, system=words("system", 700), tag="fuzz")
    talk.use_tool().reply().use_tool([{"type": "text", "text": "ok"}])
    return talk.marked() if dialect == "messages" else talk.body()


def paths(value):
    keys = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    for key in keys:
        yield (key,)
        yield from ((key, *rest) for rest in paths(value[key]))


def swapped(body, path, value):
    changed = json.loads(json.dumps(body))
    holder = changed
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return changed


def is_error_of(dialect, body):
    fields = {"type", "error"} if dialect == "messages" else {"error"}
    return body.keys() == fields and body["error"]["type"] == "invalid_request_error" and body["error"]["message"]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_the_unchanged_body_reaches_the_provider(bench, providers, dialect):
    for model in MODELS[dialect]:
        answer = await bench.post(sound_body(dialect, model), dialect)

        assert answer.status == 200, answer.body
    assert sum(len(provider.calls) for provider in providers) == len(MODELS[dialect])


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(data=st.data())
async def test_a_changed_body_reaches_the_provider_or_gets_a_400_in_its_dialect(bench, providers, dialect, data):
    body = sound_body(dialect, data.draw(st.sampled_from(MODELS[dialect]), "model"))
    extras = data.draw(st.lists(st.sampled_from(list(EXTRAS)), max_size=2, unique=True), "extras")
    body |= {name: EXTRAS[name] for name in extras}
    path = data.draw(st.sampled_from(list(paths(body))), "path")
    value = data.draw(st.sampled_from(ODD), "value")
    for provider in providers:
        provider.calls.clear()

    # A tenant of its own, so that no case depends on what an earlier one stored.
    answer = await bench.post(swapped(body, path, value), dialect, tenant=next(TENANTS))

    assert answer.status in (200, 400), answer.body
    assert b"Kedge failed" not in answer.body
    if answer.status == 200:
        assert [call.status for provider in providers for call in provider.calls] == [200]
    else:
        assert is_error_of(dialect, answer.json), answer.body
