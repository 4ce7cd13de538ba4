"""Real clients hold a conversation through Kedge with a strict simulated provider."""

import json
from itertools import pairwise

import pytest

from kedge.simulator import Model, Reply, prefixes
from shared.server.access import key_hash, new_key
from tests.clients.recipes import AnthropicSdk, ClaudeCode, Codex, OpenAiChat, OpenAiResponses, Opencode, PydanticAi
from tests.clients.summary import causes
from tests.fleet import Fleet

pytestmark = [pytest.mark.real_redis, pytest.mark.timeout(300)]

KEDGE_KEY, CALLERS_KEY, CONFIGURED_KEY = new_key(), "dummy-callers", "dummy-configured"
CONFIG = """
[compression]
level = "safe"

[providers]
anthropic = {{ base_url = "PROVIDER" {key} }}
openai = {{ base_url = "PROVIDER/v1" {key} }}
fireworks = {{ preset = "fireworks", base_url = "PROVIDER/v1" {key} }}

[models.my-model]
targets = [{{ provider = "{provider}", model = "{model}" }}]
"""
TENANT = f'[tenants.team]\nkeys = ["{key_hash(KEDGE_KEY)}"]\n'
# By provider: the model behind `my-model`, and how the simulator caches.
TARGETS = {
    "anthropic": ("claude-sonnet-5-5", {"caching": "markers", "binds_thinking": True}),
    "openai": ("gpt-5.6", {"caching": "explicit"}),
    "fireworks": ("accounts/fireworks/models/kimi-k3", {"caching": "automatic"}),
}
# Long enough to be cached from the first call, even with no system prompt.
FIRST_PROMPT = "Which jobs failed? " + " ".join(f"Runner {n} serves queue {n % 7}." for n in range(200))
STEPS = [(1,), (2, 3), (), (4,), ()]  # The pages that each reply asks for. None ends the turn.

# The client, the model that it names, the provider that serves it and in which dialect, and the keys that it sends.
CASES = [
    (ClaudeCode, "opus", "anthropic", "messages", "provider-key"),
    (ClaudeCode, "sonnet", "anthropic", "messages", "both-keys"),
    (ClaudeCode, "my-model", "anthropic", "messages", "kedge-key"),
    (ClaudeCode, "my-model", "fireworks", "chat", "kedge-key"),
    (Codex, None, "openai", "responses", "provider-key"),
    (Codex, None, "openai", "responses", "both-keys"),
    (Codex, None, "openai", "responses", "kedge-key"),
    (Opencode, "anthropic/claude-sonnet-4-6", "anthropic", "messages", "provider-key"),
    (Opencode, "openai/gpt-5.5", "openai", "responses", "both-keys"),
    (Opencode, "kedge/my-model", "anthropic", "messages", "kedge-key"),
    (PydanticAi, "anthropic:claude-sonnet-5-5", "anthropic", "messages", "provider-key"),
    (PydanticAi, "openai:gpt-5.6", "openai", "responses", "both-keys"),
    (PydanticAi, "openai-chat:my-model", "anthropic", "messages", "kedge-key"),
    (PydanticAi, "anthropic:my-model", "fireworks", "chat", "kedge-key"),
    (AnthropicSdk, "claude-sonnet-5-5", "anthropic", "messages", "provider-key"),
    (AnthropicSdk, "claude-sonnet-5-5", "anthropic", "messages", "both-keys"),
    (AnthropicSdk, "my-model", "fireworks", "chat", "kedge-key"),
    (OpenAiChat, "gpt-5.6", "openai", "chat", "provider-key"),
    (OpenAiResponses, "gpt-5.6", "openai", "responses", "both-keys"),
    (OpenAiChat, "my-model", "anthropic", "messages", "kedge-key"),
]


def config_for(provider, keys):
    key = f', api_key = "{CONFIGURED_KEY}"' if keys == "kedge-key" else ""
    return CONFIG.format(key=key, provider=provider, model=TARGETS[provider][0]) + TENANT * (keys != "provider-key")


def variables_for(keys):
    api_key = KEDGE_KEY if keys == "kedge-key" else CALLERS_KEY
    variables = {"ANTHROPIC_API_KEY": api_key, "OPENAI_API_KEY": api_key}
    return variables | ({"KEDGE_KEY": KEDGE_KEY} if keys == "both-keys" else {})


def has_tools(call):
    """A request for a title has none."""
    return bool(call.body.get("tools")) or b'"additional_tools"' in call.raw


def thinks(call):
    """Whether the provider would think: Anthropic does so only when asked, and OpenAI shows none of it in Chat."""
    if call.dialect == "messages":
        return call.body.get("thinking", {}).get("type") in ("adaptive", "enabled")
    return call.dialect == "responses" or not call.body["model"].startswith("gpt")


def play(client):
    """The provider's side. Each tool call prints a page of indented JSON, which `safe` turns into rows."""
    for page in (page for pages in STEPS for page in pages):
        jobs = [{"id": 100 * page + n, "state": "failed" if n % 3 else "done", "seconds": n * n} for n in range(40)]
        runner = (
            client.home / f"jobs{page}" / "pytest"
        )  # What an unknown program prints may be a file, and stays exact.
        runner.parent.mkdir()
        runner.write_text(f"#!/bin/sh\necho '{json.dumps(jobs, indent=2)}'")
        runner.chmod(0o755)
    steps = enumerate(STEPS)

    def respond(call):
        if not has_tools(call):
            return Reply("Failed jobs")
        step, pages = next(steps)
        calls = [client.tool_call(f"jobs{page}/pytest") for page in pages]
        return Reply(f"Reply {step}.", calls, f"Thought {step}." if thinks(call) else "")

    return respond


@pytest.mark.parametrize(("kind", "model", "provider", "dialect", "keys"), CASES)
async def test_a_conversation_stays_cached(installed, tmp_path, kind, model, provider, dialect, keys):
    async with Fleet(config_for(provider, keys)) as fleet, fleet.provider(Model(**TARGETS[provider][1])) as simulator:
        client = kind(installed, tmp_path, fleet.url, model, variables_for(keys))
        simulator.respond = play(client)
        answers = [await client.say(FIRST_PROMPT, resume=False), await client.say("And since then?", resume=True)]
        rows, total = await causes(fleet, len(simulator.calls), KEDGE_KEY)

    calls = list(filter(has_tools, simulator.calls))
    assert simulator.rejections == []
    assert "Reply 2." in answers[0] and "Reply 4." in answers[1]
    assert [call.dialect for call in calls] == [dialect] * len(STEPS)
    assert calls[-1].raw.count(b"[40 rows of ") == 4
    for step, (before, after) in enumerate(pairwise(calls)):
        sent = prefixes(dialect, before.body)
        assert prefixes(dialect, after.body)[: len(sent)] == sent
        assert after.bill.read > before.bill.read
        assert after.bill.read == before.bill.total
        if thinks(before):
            assert f"Thought {step}.".encode() in after.raw
    assert {call.account for call in simulator.calls} == {CONFIGURED_KEY if keys == "kedge-key" else CALLERS_KEY}
    assert not any(KEDGE_KEY in str(call.headers) for call in simulator.calls)
    assert total["cache_read_tokens"] == sum(call.bill.read for call in simulator.calls)
    assert {cause: row["requests"] for cause, row in rows.items() if row["miss_tokens"]} == {}
    assert rows["first-call"]["requests"] <= 1 + len(simulator.calls) - len(calls)
