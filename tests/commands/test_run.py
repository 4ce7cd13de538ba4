"""`kedge run` with real processes. The real agents are in tests/clients."""

import asyncio
import json
import os
import pty
import signal
import socket
import subprocess
import sys
import tomllib

import pytest

from kedge.processes.supervisor import KEDGE
from kedge.run.clients import ANY_COMMAND, CLIENTS
from kedge.run.launch import NO_KEY, prepare
from kedge.run.session import Session
from kedge.simulator.server import Simulator
from tests.fleet import SIMULATED, clean_environment, free_port
from tests.operate.launched import until

URL = "http://127.0.0.1:8484"
AGENT = """
import json, os, sys, urllib.request
print("ready", flush=True)
sys.stdin.readline()
headers = {"content-type": "application/json", "x-api-key": "own"}
if "tagged" in sys.argv:
    headers |= dict(line.split(": ") for line in os.environ["ANTHROPIC_CUSTOM_HEADERS"].splitlines())
body = {"model": "claude-sonnet-4-6", "max_tokens": 9, "system": "word " * 4000, "messages": []}
body["tools"] = [{"name": "read", "input_schema": {"type": "object"}}]
for turn in range(2):
    body["messages"].append({"role": "user", "content": "Go on."})
    call = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(body).encode(), headers)
    body["messages"].append({"role": "assistant", "content": json.load(urllib.request.urlopen(call))["content"]})
sys.exit(7)
"""
COUNTS_INTERRUPTS = """
import os, signal, sys, time
os.setpgid(0, 0)  # Out of the terminal's reach, since two signals that come together count as one.
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
print("ready", flush=True)
time.sleep(1)
sys.exit(len(seen))
"""


def session(key="", **caller):
    return Session(URL, key, {"run": "1", "task": "a,b"}, {"tenant": "team", "key": None} | caller)


def prepared(name, given, env=None, is_logged_in=False):
    return prepare(CLIENTS.get(name, ANY_COMMAND), given, env or {}, is_logged_in=is_logged_in)


def test_the_users_settings_headers_and_tags_are_kept():
    theirs = {"ENABLE_TOOL_SEARCH": "false", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: a\r\nX-Kedge-Tags: repo=api\n"}
    env = prepared("claude", session("kedge_k"), theirs, is_logged_in=True).env
    assert env["ENABLE_TOOL_SEARCH"] == "false"
    assert env["ANTHROPIC_CUSTOM_HEADERS"] == "X-Team: a\nx-kedge-tags: repo=api,run=1,task=a%2Cb\nx-kedge-key: kedge_k"
    assert "ANTHROPIC_AUTH_TOKEN" not in env


@pytest.mark.parametrize(
    ("given", "own", "key"),
    [
        (session(), {}, None),
        (session(keyed_vendors=["openai"]), {}, NO_KEY),
        (session("kedge_k", models=["*"]), {}, "kedge_k"),
        (session("kedge_k", models=["*"]), {"OPENAI_API_KEY": "own"}, "own"),
    ],
)
def test_a_client_is_given_a_key_only_where_it_lacks_one_and_the_gateway_can_pay(given, own, key):
    assert prepared("aider", given, own).env.get("OPENAI_API_KEY") == key


@pytest.mark.parametrize(
    ("caller", "is_set"),
    [
        ({"keyed_vendors": ["anthropic"]}, True),
        ({"models": ["claude-*"]}, True),
        ({"models": ["my-model"]}, False),
        ({"keyed_vendors": ["anthropic"], "tenant_models": ["claude-opus-*"]}, False),
    ],
)
def test_background_calls_go_to_haiku_only_where_it_is_served(caller, is_set):
    assert ("ANTHROPIC_DEFAULT_HAIKU_MODEL" in prepared("claude", session(**caller)).env) == is_set


@pytest.mark.parametrize("is_logged_in", [False, True])
def test_codex_gets_a_provider_and_no_key_on_its_command_line(is_logged_in):
    arguments = prepared("codex", session("kedge_k", models=["*"]), is_logged_in=is_logged_in).arguments
    provider = tomllib.loads("\n".join(arguments[1::2]))["model_providers"]["kedge"]
    assert provider["base_url"] == f"{URL}/v1"
    assert provider.get("env_key") == (None if is_logged_in else "OPENAI_API_KEY")
    assert "kedge_k" not in str(arguments)


def test_opencode_keeps_its_config_and_gains_the_gateways_models():
    theirs = {"share": "disabled", "provider": {"openai": {"options": {"timeout": 5}}}}
    env = prepared("opencode", session(models=["mine", "c-*"]), {"OPENCODE_CONFIG_CONTENT": json.dumps(theirs)}).env
    config = json.loads(env["OPENCODE_CONFIG_CONTENT"])
    assert config["share"] == "disabled"
    assert config["provider"]["openai"]["options"].items() >= {"timeout": 5, "baseURL": f"{URL}/v1"}.items()
    assert list(config["provider"]["kedge"]["models"]) == ["mine"]


def test_a_proxy_is_not_asked_to_reach_the_gateway():
    env = prepared("claude", session(), {"HTTP_PROXY": "http://127.0.0.1:1", "NO_PROXY": "intranet"}).env
    assert env["no_proxy"] == env["NO_PROXY"] == "intranet,127.0.0.1"


def start(home, url, *words, **streams):
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
    command = [*KEDGE, "run", "--url", url, *words]
    return subprocess.Popen(command, env=clean_environment(home), text=True, start_new_session=True, **streams)


async def is_ready(run):
    return await asyncio.to_thread(run.stdout.readline) == "ready\n"


async def ending(run):
    _, said = await asyncio.to_thread(run.communicate, "", 60)
    return run.returncode, said


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.real_redis
async def test_a_gateway_is_started_shared_and_stopped_with_the_last_agent(tmp_path):
    port = free_port()
    config = tmp_path / "kedge.toml"
    words = [tmp_path, f"127.0.0.1:{port}", "--config", config, sys.executable, "-c", AGENT]
    async with Simulator() as provider:
        config.write_text(SIMULATED.replace("PROVIDER", provider.url))
        with start(*words, "tagged") as first, start(*words) as second:
            assert await is_ready(first) and await is_ready(second)
            status, said = await ending(first)
            _, said_to_second = await ending(second)

    assert status == 7
    written, read = provider.calls[0].bill, provider.calls[1].bill
    cost = (3.75 * (written.written + read.written) + 0.3 * read.read + 3 * (written.fresh + read.fresh)) / 1e6
    cost += 15 * sum(call.output_tokens for call in provider.calls[:2]) / 1e6
    assert f"Kedge: 2 calls cost ${cost:.4f}. The cache served 50% of the input." in said
    assert "less than direct" in said
    assert "Kedge: 4 calls" in said_to_second
    assert "all the calls of tenant default" in said_to_second
    assert (said + said_to_second).count("Starting Kedge") == 1
    await until(lambda: not listens(port))


async def test_a_signal_reaches_the_agent_and_its_death_is_the_commands(tmp_path, fleet):
    with start(tmp_path, fleet.url, "sh", "-c", "echo ready; exec sleep 60") as run:
        assert await is_ready(run)
        run.terminate()
        status, said = await ending(run)

    assert status == -signal.SIGTERM
    assert said.startswith("Kedge")


async def test_ctrl_c_is_left_to_the_terminal_and_does_not_end_the_run(tmp_path, fleet):
    keyboard, terminal = pty.openpty()
    own_terminal = {"stdin": terminal, "preexec_fn": lambda: os.login_tty(os.dup(0))}
    command = [*KEDGE, "run", "--url", fleet.url, sys.executable, "-c", COUNTS_INTERRUPTS]
    with subprocess.Popen(command, env=clean_environment(tmp_path), **own_terminal) as run:
        assert b"ready" in await asyncio.to_thread(os.read, keyboard, 99)
        os.write(keyboard, b"\x03")
        assert await asyncio.to_thread(run.wait, 60) == 0


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [(["no-such-agent"], 127, "no command no-such-agent"), (["--config", "bad.toml", "true"], 1, "oops: unknown key")],
)
async def test_what_cannot_start_says_why(tmp_path, words, status, message):
    (tmp_path / "bad.toml").write_text("oops = 1")
    with start(tmp_path, f"127.0.0.1:{free_port()}", *words, cwd=tmp_path) as run:
        ended = await ending(run)

    assert ended[0] == status
    assert message in ended[1]
