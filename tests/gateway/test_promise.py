"""Random histories, forks, settings, clients, workers and failures: what was sent is sent again, and means the same."""

import random
from itertools import product
from typing import NamedTuple

import pytest

from kedge.simulator import Model, Reply
from tests.gateway.received import result_sizes, understood
from tests.gateway.talk import CLAUDE, DIALECTS, MARKER, Talk, extends, lifetimes, table, words

PAIRS = list(product(DIALECTS, repeat=2))  # The client's dialect, and the target's.
LEVELS = ["off", "safe", "dedupe"]
ACCOUNTS = ["first", "second"]
CALLS = 16
WARM_SECONDS = 300


class Host(NamedTuple):
    simulator: str
    preset: str
    base_url: str
    path: str
    model: str
    caching: str


HOSTS = {  # By the target's dialect. Seeds take them in turn.
    "messages": [Host("anthropic", "anthropic", "ANTHROPIC", "/v1/messages", CLAUDE, "markers")],
    "chat": [
        Host("cheap", "fireworks", "CHEAP/v1", "/chat/completions", "small", "automatic"),
        Host("openai", "openai", "OPENAI/v1", "/chat/completions", "gpt-5.6", "explicit"),
    ],
    "responses": [
        Host("openai", "openai", "OPENAI/v1", "/responses", "gpt-5.5", "automatic"),
        Host("openai", "openai", "OPENAI/v1", "/responses", "gpt-5.6", "explicit"),
    ],
}


class Served(NamedTuple):
    call: object
    at: float


def config(host, dialect, level):
    """Two targets, each with its own cache. Cooldowns outlast the test, so real time decides no route."""
    providers = [
        f'[providers.{account}]\npreset = "{host.preset}"\nbase_url = "{host.base_url}"\n'
        f'api_key = "{account}"\ndialects = {{ {dialect} = "{host.path}" }}'
        for account in ACCOUNTS
    ]
    targets = ", ".join(f'{{ provider = "{account}", model = "{host.model}" }}' for account in ACCOUNTS)
    lines = [f'[compression]\nlevel = "{level}"', "[failover]\ncooldown_seconds = 3600"]
    return "\n".join([*providers, *lines, f"[models]\nagent.targets = [{targets}]"])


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
    stream = draw.random() < 0.5
    if talk.dialect != "messages":
        return talk.body(stream=stream)
    marker = draw.choice([MARKER, MARKER | {"ttl": "1h"}])
    body = draw.choice([talk.body(), talk.marked(marker), talk.body(cache_control=marker)])
    if draw.random() < 0.3:
        body["tools"][-1]["cache_control"] = MARKER | {"ttl": "1h"}
    return body | {"stream": stream}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("client", "target"), PAIRS)
async def test_each_request_says_all_that_the_client_said_and_extends_its_targets_last(bench, client, target, seed):
    draw = random.Random(f"{client} {target} {seed}")
    host = HOSTS[target][seed % len(HOSTS[target])]
    provider = getattr(bench, host.simulator)
    lives = (1800, 43200) if host.caching == "explicit" else (300, 3600)
    provider.model = Model(host.caching, lifetimes=lives, is_strict=client != target)
    workers = [bench.worker(config(host, target, level)) for level in LEVELS]
    branches = [(Talk(client, "agent", tag=f"seed{seed}"), {})]  # Each with the last call that each target served.
    shrunk_results = 0
    warm_calls = 0
    for _ in range(CALLS):
        talk, served = draw.choice(branches[-2:])
        talk = talk.fork()
        grow(talk, draw)
        await bench.wait(draw.choice([1, 1, 1, 1, 400, 5000]))
        if draw.random() < 0.1:
            workers[0] = bench.worker(config(host, target, "safe"))  # A restart: it remembers nothing.
        if draw.random() < 0.3:
            provider.script.append(Reply(status=draw.choice([429, 500, 529])))
        headers = {"x-kedge-compression": draw.choice([*LEVELS, "dedupe", "dedupe"])}
        body = dress(talk, draw)

        await bench.send(body, client, worker=draw.choice(workers), headers=headers)

        sent = provider.calls[-1]
        assert sent.dialect == target
        assert understood(target, sent.body) == understood(client, body)
        assert len(lifetimes(sent.body)) <= 4
        assert lifetimes(sent.body) == sorted(lifetimes(sent.body))  # "1h" sorts before "5m".
        last = served.get(sent.account)
        if last:
            assert extends(sent, last.call)
        if last and bench.now - last.at < WARM_SECONDS:
            assert sent.bill.read >= last.call.bill.total
            warm_calls += 1
        sizes = zip(result_sizes(target, sent.body), result_sizes(client, body), strict=True)
        shrunk_results += sum(size < original for size, original in sizes)
        branches.append((talk, served | {sent.account: Served(sent, bench.now)}))
    assert shrunk_results > 0
    assert warm_calls > 0
    assert {call.account for call in provider.calls if call.status == 200} == set(ACCOUNTS)
