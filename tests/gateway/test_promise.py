"""Random histories, forks, settings, clients and worker orders: what was sent is sent again."""

import random

import pytest

from shared.simulator import Model
from tests.gateway.conftest import CHEAP
from tests.gateway.talk import CLAUDE, DIALECTS, MARKER, Talk, extends, lifetimes, table, words

LEVELS = ["off", "safe", "dedupe"]


def grow(talk, draw):
    source = "\n".join(f"{n:4}\t{words(n, 8)}" for n in range(draw.randint(1, 5), 60))
    draw.choice(
        [
            lambda: talk.use_tool(),
            lambda: talk.use_tool(source, "Read"),
            lambda: talk.use_tool("retrying\n" * 80 + words(draw.random(), 5)),
            lambda: talk.use_tool(
                [{"type": "text", "text": table(draw.random())}] * 2 if talk.dialect != "responses" else "ok"
            ),
            lambda: talk.reply(words(draw.random(), 30)),
            lambda: [talk.reply(words(draw.random(), 3)) for _ in range(12)],
        ]
    )()


def dress(talk, draw):
    """The same history, as one client or another would put it."""
    if talk.dialect != "messages":
        return talk.body(stream=draw.random() < 0.5)
    marker = draw.choice([MARKER, MARKER | {"ttl": "1h"}])
    body = draw.choice([talk.body(), talk.marked(marker), talk.body(cache_control=marker)])
    if draw.random() < 0.3:
        body["tools"][-1]["cache_control"] = MARKER | {"ttl": "1h"}
    return body


@pytest.mark.parametrize("seed", range(12))
async def test_each_request_extends_the_one_before_within_the_rules_for_markers(bench, seed):
    draw, dialect = random.Random(seed), DIALECTS[seed % 3]
    model = draw.choice(["gpt-5.5", "gpt-5.6"] if dialect == "responses" else [CLAUDE, "small"])
    provider = {CLAUDE: bench.anthropic, "small": bench.cheap}.get(model, bench.openai)
    bench.openai.model = Model("explicit" if model == "gpt-5.6" else "automatic", lifetimes=(1800, 43200))
    routes = (
        f'[models]\nsmall.targets = [{CHEAP}]\n{CLAUDE}.targets = [{{ provider = "anthropic", model = "{CLAUDE}" }}]\n'
    )
    workers = [bench.worker(f'{routes}[compression]\nlevel = "{level}"') for level in LEVELS]
    branches = [(Talk(dialect, model), None)]
    for _ in range(14):
        talk, before = draw.choice(branches[-2:])
        talk = talk.fork()
        grow(talk, draw)
        await bench.wait(draw.choice([1, 1, 1, 400, 5000]))
        if draw.random() < 0.1:
            workers[0] = bench.worker(routes)  # A restart: it remembers nothing.
        headers = {"x-kedge-compression": draw.choice([*LEVELS, "dedupe", "dedupe"])}

        await bench.send(dress(talk, draw), dialect, worker=draw.choice(workers), headers=headers)

        sent = provider.calls[-1]
        assert before is None or extends(sent, before)
        assert len(lifetimes(sent.body)) <= 4
        assert lifetimes(sent.body) == sorted(lifetimes(sent.body))  # "1h" sorts before "5m".
        branches.append((talk, sent))
    assert any(call.bill.read for call in provider.calls)
