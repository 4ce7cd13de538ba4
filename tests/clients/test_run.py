"""Real agents, started by `kedge run`, edit a file through a strict simulated provider of each dialect."""

import asyncio
import json
import os
import re
import subprocess
from itertools import pairwise

import pytest

from kedge.processes.supervisor import KEDGE
from kedge.simulator import Model, Reply, ToolCall, offered, prefixes
from kedge.simulator.agent import shell_call
from kedge.simulator.server import Simulator
from shared.server.access import key_hash, new_key
from tests.clients.recipes import Codex, Opencode
from tests.fleet import Fleet, clean_environment, free_port
from tests.operate.launched import launched

pytestmark = [pytest.mark.real_redis, pytest.mark.timeout(300)]

KEDGE_KEY = new_key()
CONFIG = """
[providers.host]
preset = "{preset}"
base_url = "{url}"
dialects = {{ {dialect} = "{path}" }}
api_key = "configured"

[models]
"*".targets = [{{ provider = "host", model = "{model}" }}]
my-model.targets = [{{ provider = "host", model = "{model}" }}]

[prices]
"{model}" = {{ input = 3, output = 15 }}

[tenants.team]
keys = ["{key}"]
"""
HOSTS = {
    "messages": ("anthropic", "/v1/messages", "claude-sonnet-5-5", {"caching": "markers", "binds_thinking": True}),
    "chat": ("compatible", "/v1/chat/completions", "kimi-k3", {"caching": "automatic"}),
    "responses": ("openai", "/v1/responses", "gpt-6.3-astra", {"caching": "explicit"}),
}
OFFLINE = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"} | {f"OPENCODE_DISABLE_{n}": "1" for n in Opencode.OFFLINE}
CODEX = "codex exec --skip-git-repo-check --sandbox danger-full-access"
# How to start each, and what to add for its second turn.
AGENTS = {
    "codex": (CODEX, "resume --last"),
    "codex-gpt-5.5": (f"{CODEX} --model gpt-5.5", "resume --last"),
    "codex-unknown-model": (f"{CODEX} --model my-model", "resume --last"),
    "claude": ("claude --allowedTools Bash,Read,Edit --permission-mode default -p", "--continue"),
    "opencode": ("opencode run -m kedge/my-model", "--continue"),
}
CASES = [
    *((agent, dialect) for agent in AGENTS if "codex" in agent for dialect in ("messages", "chat")),
    ("claude", "responses"),
    ("opencode", "responses"),
]
PATCH = '*** Begin Patch\n*** Update File: notes.txt\n@@\n-colour: red\n+colour: "blue"\n*** End Patch\n'


@pytest.fixture
def home(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/notes.txt").write_text("colour: red\n")
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text("".join(f"{name} = false\n" for name in Codex.OFFLINE))
    return tmp_path


@pytest.fixture
def kedge(installed, home):
    path = f"{installed('node_modules/.bin')}:{os.environ['PATH']}"

    async def command(*words, **variables):
        env = clean_environment(home, **OFFLINE, **variables) | {"PATH": path}
        settings = {"cwd": home / "work", "env": env, "stdin": subprocess.DEVNULL, "timeout": 120}
        done = await asyncio.to_thread(subprocess.run, [*KEDGE, *words], capture_output=True, text=True, **settings)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return command


def with_text(tool, text):
    """A call to a tool that takes raw text, which is the only field where tools must take JSON."""
    return ToolCall(tool.name, dict.fromkeys(tool.schema["properties"], text))


def edit(tools, path):
    """With the agent's own tool for editing, where it has one."""
    named = {tool.name: tool for tool in tools}
    if "Edit" in named:
        return ToolCall("Edit", {"file_path": str(path), "old_string": "red", "new_string": '"blue"'})
    if "edit" in named:
        return ToolCall("edit", {"filePath": str(path), "oldString": "red", "newString": '"blue"'})
    if "apply_patch" in named:
        return with_text(named["apply_patch"], PATCH)
    if "exec" in named:
        return with_text(named["exec"], f"text(await tools.apply_patch({json.dumps(PATCH)}))")
    return shell_call(tools, """echo 'colour: "blue"' > notes.txt""")


def read(tools, path):
    has_reader = any(tool.name == "Read" for tool in tools)
    return ToolCall("Read", {"file_path": str(path)}) if has_reader else shell_call(tools, "cat notes.txt")


def play(path):
    """Read the file beside another call, edit it and answer. In a second turn, read it and answer."""
    steps = enumerate([(read, lambda tools, _: shell_call(tools, "ls")), (edit,), (), (read,), ()])

    def respond(call):
        if not (tools := offered(call.dialect, call.body)):
            return Reply("A title")
        step, actions = next(steps)
        return Reply(f"Reply {step}.", [action(tools, path) for action in actions], f"Thought {step}.")

    return respond


@pytest.mark.parametrize(("agent", "dialect"), CASES)
async def test_an_agent_edits_a_file_on_a_model_of_another_dialect(kedge, home, agent, dialect):
    preset, path, model, caching = HOSTS[dialect]
    command, resume = map(str.split, AGENTS[agent])
    notes = home / "work/notes.txt"
    config = home / "kedge.toml"
    async with Simulator(Model(**caching, is_strict=True)) as provider:
        provider.respond = play(notes)
        facts = {"preset": preset, "path": path, "model": model, "dialect": dialect, "key": key_hash(KEDGE_KEY)}
        config.write_text(CONFIG.format(url=provider.url, **facts))
        run = ["run", "--url", f"127.0.0.1:{free_port()}", "--key", KEDGE_KEY, "--config", config, *command]
        first = await kedge(*run, "Make it blue")
        first_calls = len(provider.calls)
        second = await kedge(*run, *resume, "Is it blue?")

    calls = [call for call in provider.calls if offered(dialect, call.body)]
    assert provider.rejections == []
    assert notes.read_text() == 'colour: "blue"\n'
    assert "Reply 2." in first.stdout
    assert "Reply 4." in second.stdout
    assert [call.dialect for call in calls] == [dialect] * 5
    assert b"colour: red" in calls[1].raw
    for step, (before, after) in enumerate(pairwise(calls)):
        sent = prefixes(dialect, before.body)
        assert prefixes(dialect, after.body)[: len(sent)] == sent
        assert after.bill.read == before.bill.total
        assert f"Thought {step}.".encode() in after.raw
    assert {call.account for call in provider.calls} == {"configured"}
    assert not any(KEDGE_KEY in str(call.headers) for call in provider.calls)
    assert f"Kedge: {first_calls} calls cost $" in first.stderr
    assert f"Kedge: {len(provider.calls) - first_calls} calls cost $" in second.stderr
    assert "--where tag:run=" in second.stderr


async def test_codex_finds_a_tool_and_claude_keeps_its_cache_and_thinking(kedge, home):
    preset, path, model, caching = HOSTS["messages"]
    facts = {"preset": preset, "path": path, "model": model, "dialect": "messages", "key": key_hash(KEDGE_KEY)}

    def use_what_was_found(call):
        if len(provider.calls) > 1:
            return Reply("Done.")
        [found] = [tool for tool in offered("messages", call.body) if "get_goal" in tool.name]
        return Reply(calls=[ToolCall(found.name, {})], thinking="There it is.")

    config = CONFIG.format(url="PROVIDER", **facts)
    async with Fleet(config) as fleet, fleet.provider(Model(**caching, is_strict=True)) as provider:
        provider.script.append(Reply(calls=[ToolCall("tool_search", {"query": "goal"})], thinking="I need a tool."))
        provider.respond = use_what_was_found
        await kedge("run", "--url", fleet.url, "--key", KEDGE_KEY, *AGENTS["codex-gpt-5.5"][0].split(), "The goal?")

    bills = [call.bill for call in provider.calls]
    assert provider.rejections == []
    assert [bill.read for bill in bills[1:]] == [bills[0].total, bills[1].total]
    assert b"remainingTokens" in provider.calls[-1].raw


async def test_claude_code_keeps_its_own_key_and_settings_but_not_their_base_url(kedge, home):
    settings = home / ".claude/settings.json"
    settings.parent.mkdir()
    async with Fleet() as fleet, fleet.provider() as provider, Simulator() as elsewhere:
        text = json.dumps({"env": {"ANTHROPIC_BASE_URL": elsewhere.url, "ANTHROPIC_API_KEY": "own"}})
        settings.write_text(text)
        await kedge("run", "--url", fleet.url, "claude", "-p", "Hello")

    [call] = provider.calls
    assert elsewhere.calls == []
    assert call.account == "own"
    assert call.headers["x-claude-code-request-class"] == "main"
    assert any(tool.get("eager_input_streaming") for tool in call.body["tools"])
    assert settings.read_text() == text


async def test_codex_keeps_its_own_login_and_settings(kedge, home):
    (home / ".codex/auth.json").write_text(json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "sk-own-dummy-key"}))
    before = (home / ".codex/config.toml").read_text()
    async with Fleet() as fleet, fleet.provider(Model("explicit")) as provider:
        await kedge("run", "--url", fleet.url, "codex", "exec", "--skip-git-repo-check", "Hi", OPENAI_API_KEY="other")

    assert [call.account for call in provider.calls] == ["sk-own-dummy-key"]
    assert (home / ".codex/config.toml").read_text() == before


async def test_a_newcomer_runs_codex_on_a_simulated_claude_makes_a_key_and_finds_its_spend(kedge, tmp_path):
    async with launched([*KEDGE, "simulate", "--port", str(free_port())], tmp_path) as simulation:
        await simulation.says("Ctrl-C")
        env = dict(re.findall(r"(KEDGE_\w+)=(\S+)", simulation.log.read_text()))
        key = (await kedge("key", "create", "team", "--name", "laptop", **env)).stdout.strip()
        session = await kedge("run", "--key", key, "codex", "exec", "--skip-git-repo-check", "Say hello", **env)
        usage = await kedge("usage", "--group-by", "key", **env)

    assert "I am a simulated model" in session.stdout
    cost = re.search(r"2 calls cost (\$0\.\d+)", session.stderr)[1]
    assert re.search(rf"laptop .* {re.escape(cost)} ", usage.stdout)
