"""Where keys and prompts may go."""

import json
import re
import subprocess
import sys

import pytest
import redis

from kedge.simulator import Reply
from shared.redis import keys
from tests.fleet import ROOT
from tests.trust.client import DIALECTS, after_tool, question, until, with_tool
from tests.trust.team import CONFIG, KEYS, PROVIDER_KEY

KEY, CALLERS_KEY = KEYS["ada"], "sk-planted-callers-key"


@pytest.fixture
def fleet(shared_fleet):
    return shared_fleet(CONFIG, edges=2)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_kedge_key_never_reaches_a_provider(client, fleet, dialect):
    ways = [
        {"headers": {"x-api-key": KEY}},
        {"headers": {"authorization": f"Bearer {KEY}"}},
        {"headers": {"x-api-key": KEY, "authorization": f"Bearer {KEYS['bob']}"}},
        {"key": KEY, "headers": {"api-key": KEY, "user-agent": f"agent ({KEY})"}},
        {"key": KEY, "query": f"?beta=true&key={KEY}"},
    ]
    provider, queries = fleet.provider(), []

    async def note_query(request, _):
        queries.append(request.query_string)

    provider.app.on_response_prepare.append(note_query)
    async with provider:
        for way in ways:
            assert await client.works(dialect=dialect, **way)

    assert "kedge_" not in repr([(call.headers, call.raw) for call in provider.calls])
    assert queries == ["", "", "", "", "beta=true"]


@pytest.mark.parametrize(
    ("dialect", "model", "account"),
    [
        *((dialect, "simulated", CALLERS_KEY) for dialect in DIALECTS),
        ("messages", "configured", PROVIDER_KEY),
        ("messages", "crossed", ""),
        ("chat", "configured", PROVIDER_KEY),
        ("chat", "keyless", ""),
    ],
)
async def test_a_callers_key_goes_only_to_its_own_vendor(client, provider, dialect, model, account):
    given = {"authorization": f"Bearer {CALLERS_KEY}", "api-key": CALLERS_KEY}

    assert await client.works(dialect=dialect, body=question(dialect, model=model), key=KEY, headers=given)

    [call] = provider.calls
    assert call.account == account
    assert (CALLERS_KEY in repr(call.headers)) == (account == CALLERS_KEY)


async def test_no_redirect_is_followed_or_passed_on(client, provider):
    provider.script.append(Reply(status=307, headers={"location": f"{provider.url}/v1/messages"}))

    result = await client.call(key=KEY)

    assert (result.status, "redirected" in result.error, len(provider.calls)) == (502, True, 1)
    assert "location" not in result.headers


async def test_one_request_id_is_in_the_response_and_both_logs(client, provider, fleet):
    name = (await client.call(key=KEY)).headers["x-kedge-request-id"]

    def lines():
        logs = [json.loads(line) for role in ("edge", "worker") for line in fleet.logs(role).splitlines()]
        return {(line["role"], line["event"]) for line in logs if line.get("request_id") == name}

    assert await until(lambda: lines() >= {("edge", "request"), ("worker", "attempt")})


async def _plant(client, provider):
    """Send marked text in each part of a call, in calls that succeed and calls that fail."""
    listing = json.dumps([{"id": n, "note": "planted-edited-result"} for n in range(50)], indent=4)
    provider.respond = lambda _: Reply("planted-reply")
    given = {"key": KEY, "headers": {"x-api-key": CALLERS_KEY}}
    for dialect, model in [*((dialect, "simulated") for dialect in DIALECTS), ("messages", "configured")]:
        body = question(dialect, "planted-prompt " * 3000, model=model, **with_tool(dialect, "planted-tool"))
        for number, result in enumerate(("planted-plain-result", listing)):
            body = after_tool(dialect, body, f"call_{number}", result)
            assert await client.works(dialect=dialect, body=body | {"stream": bool(number)}, **given)
        provider.script.append(Reply(status=400, message="planted-error"))
        assert (await client.call(dialect, body, **given)).status == 400
        assert (await client.call(dialect, json.dumps(body).encode()[:-9], **given)).status == 400
    for said in ("planted-system", "planted-system-changed"):  # A change is explained in the usage record.
        assert await client.works(body=body | {"system": said}, **given)
    assert (await client.call(key="kedge_planted-wrong-key")).status == 401


@pytest.mark.real_redis
async def test_redis_holds_only_edited_results_and_tools_and_the_logs_hold_nothing(client, provider, fleet):
    await _plant(client, provider)
    with redis.Redis.from_url(fleet.redis_url) as store:
        await until(lambda: not store.xlen(keys.USAGE))
        store.config_set("rdbcompression", "no")
        store.save()

    def found(data):
        return set(re.findall(rb"planted[-a-z]*|kedge_[\w-]{43}", data))

    files = [fleet.folder / "dump.rdb", *(fleet.folder / "appendonlydir").iterdir()]
    assert found(b" ".join(path.read_bytes() for path in files)) <= {b"planted-edited-result", b"planted-tool"}
    assert found(files[0].read_bytes()) == {b"planted-edited-result", b"planted-tool"}
    assert not found(b" ".join(path.read_bytes() for path in fleet.folder.glob("*.log")))


def test_a_crash_is_logged_without_its_message():
    program = """
import asyncio
from shared.telemetry import logs
logs.as_json("worker")
async def fail(): raise ValueError("planted" + "-prompt")
async def main(): await asyncio.wait([asyncio.create_task(fail())])
asyncio.run(main())
"""
    log = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True).stderr

    assert json.loads(log)["exception"] == "ValueError"
    assert "planted-prompt" not in log
