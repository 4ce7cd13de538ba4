"""Keys that are made and revoked while running, and the labels that calls carry."""

import asyncio
import json
import subprocess
import sys
import time

import msgspec
import pytest
import redis
from click.testing import CliRunner

from kedge.cli import main
from kedge.processes.supervisor import KEDGE
from kedge.simulator import Reply
from shared.redis import keys
from shared.usage.record import Record
from tests.fleet import clean_environment
from tests.team.conftest import KEYS
from tests.trust.client import question, until


def records(fleet, key_id):
    """This fleet has no aggregator, so they stay on the stream."""
    with redis.Redis.from_url(fleet.redis_url) as client:
        found = [msgspec.msgpack.decode(entry[b"record"], type=Record) for _, entry in client.xrange(keys.USAGE)]
    return [record for record in found if record.key == key_id]


async def submit(admin, key, models, **headers):
    items = [{"custom_id": str(n), "params": question("messages", str(n), model=name)} for n, name in enumerate(models)]
    headers |= {"x-kedge-key": key}
    async with admin.session.post(
        admin.url + "/v1/messages/batches", json={"requests": items}, headers=headers
    ) as reply:
        return "/v1/messages/batches/" + (await reply.json())["id"]


async def results(admin, path):
    async def has_ended():
        return (await admin.json(path, key=KEYS["crew"]))["ended_at"]

    await until(has_ended)
    lines = map(json.loads, (await admin.get(path + "/results", key=KEYS["crew"])).body.splitlines())
    ordered = [line["result"] for line in sorted(lines, key=lambda line: line["custom_id"])]
    return [result["error"]["error"]["type"] if "error" in result else "ok" for result in ordered]


async def test_a_new_key_works_at_once_on_another_edge_until_it_is_revoked(admin, fleet):
    async def is_refused():
        return "was revoked" in ((await admin.ask(made["key"], url=fleet.edges[1].url)).error or "")

    made = await admin.make(name="laptop")
    assert (await admin.ask(made["key"], url=fleet.edges[1].url)).normal

    await admin.send("DELETE", f"/v1/keys/{made['id']}")

    assert (await admin.ask(made["key"])).status == 401
    await until(is_refused)
    root = (await admin.json("/v1/whoami"))["key"]["id"]
    assert made["id"] not in [key["id"] for key in (await admin.json("/v1/keys"))["data"]]
    [kept] = [key for key in (await admin.json("/v1/keys?revoked=true"))["data"] if key["id"] == made["id"]]
    assert (kept["status"], kept["created_by"], kept["revoked_by"]) == ("revoked", root, root)
    logged = [json.loads(line) for line in fleet.logs("edge").splitlines() if made["id"] in line]
    assert [(line["event"], line["by"]) for line in logged] == [("key made", root), ("key revoked", root)]
    with redis.Redis.from_url(fleet.redis_url) as client:
        assert made["key"] not in str(client.hgetall(keys.CLIENT_KEYS)) + fleet.logs() + str(kept)


@pytest.mark.real_redis
async def test_a_key_can_be_revoked_on_a_full_redis(admin, fleet):
    made = await admin.make()
    with redis.Redis.from_url(fleet.redis_url) as client:
        client.config_set("maxmemory", 1)
        revoked = await admin.send("DELETE", f"/v1/keys/{made['id']}")
        client.config_set("maxmemory", 0)

    assert (revoked.status, (await admin.ask(made["key"])).status) == (200, 401)


async def test_only_an_admin_manages_keys_and_reloads(admin):
    made = await admin.make(admin=True)
    asked = [("GET", "/v1/keys"), ("POST", "/v1/keys"), ("DELETE", f"/v1/keys/{made['id']}"), ("POST", "/v1/reload")]

    assert [(await admin.send(*each, key=KEYS["crew"])).status for each in asked] == [403] * 4
    assert (await admin.get("/v1/keys", key=made["key"])).status == 200
    member = await admin.json("/v1/whoami", key=KEYS["crew"])
    assert (member["admin"], member["tenants"], member["key"]["source"]) == (False, ["crew"], "config")
    assert "in the config" in (await admin.send("DELETE", f"/v1/keys/{member['key']['id']}")).error
    assert (await admin.send("DELETE", "/v1/keys/key_none")).status == 404


async def test_bad_terms_are_refused_by_name(admin):
    bad = [
        *[{"tenant": "nobody"}, {"name": ""}, {"name": "a\nb"}, {"budget": 1}, {"hash": "sha256:" + "0" * 64}],
        *[{"budget_usd": value} for value in (-1, True, "5", 1e300, float("nan"))],
        *[
            {"tags": value}
            for value in (["a"], {"a b": "c"}, {"a": 1}, {"a": "x" * 257}, dict.fromkeys("abcdefghijklmnopq", "x"))
        ],
        *[{"models": "priced"}, {"models": []}, {"expires_at": "soon"}, {"expires_at": 30}],
    ]
    for terms in bad:
        refused = await admin.send("POST", "/v1/keys", {"tenant": "crew", "name": "x"} | terms)
        assert (refused.status, refused.error.startswith(*terms)) == (400, True), refused.error
    for body in (b"", b"[]", b"\xff", b'{"tenant": "crew", "name": "\\ud800"}', b"[" * 100_000):
        assert (await admin.send("POST", "/v1/keys", body)).status == 400


async def test_terms_saved_on_windows_make_a_key(admin):
    saved = '{\r\n"tenant": "crew", "name": "Zoë"\r\n}\r\n'.encode("utf-8-sig")

    made = await admin.send("POST", "/v1/keys", saved)

    assert (made.status, json.loads(made.body)["name"]) == (201, "Zoë")


async def test_a_key_stops_when_it_expires(admin):
    async def has_expired():
        return "expired" in (await admin.json("/v1/models", key=made["key"])).get("error", {}).get("message", "")

    assert (await admin.ask((await admin.make(expires_at="2999-01-01"))["key"])).normal
    made = await admin.make(expires_at=time.time() + 0.5)

    await until(has_expired)
    assert (await admin.ask(made["key"])).status == 401


async def test_a_key_sees_and_calls_only_its_models(admin):
    key = (await admin.make(models=["pri*"]))["key"]

    assert [(await admin.ask(key, model)).status for model in ("priced", "reader", "unlisted")] == [200, 403, 403]
    assert [model["id"] for model in (await admin.json("/v1/models", key=key))["data"]] == ["priced"]
    assert (await admin.get("/v1/models/reader", key=key)).status == 404


async def test_a_batch_has_its_makers_limits_and_labels(admin, fleet, provider):
    provider.respond = lambda _: Reply(" word" * 90)
    made = await admin.make(models=["priced", "shipped"], budget_usd=0.1, tags={"user": "ada"})
    poor = await admin.make(budget_usd=0.001)
    labels = {"x-kedge-tags": "task=eval", "x-kedge-session": "night"}

    batch = await submit(admin, made["key"], ["priced", "reader", "priced"], **labels)
    for_provider = await submit(admin, poor["key"], ["shipped"])

    assert await results(admin, batch) == ["ok", "permission_error", "rate_limit_error"]
    assert await results(admin, for_provider) == ["rate_limit_error"]
    [record] = records(fleet, made["id"])
    assert (record.tags, record.session) == ({"user": "ada", "task": "eval"}, "night")


async def test_revoking_a_key_stops_what_its_batch_has_not_sent(admin, provider):
    provider.respond = lambda _: Reply("Done.", delay=0.1)
    made = await admin.make()
    batch = await submit(admin, made["key"], ["priced"] * 200)
    await until(lambda: provider.calls)

    await admin.send("DELETE", f"/v1/keys/{made['id']}")

    ended = await results(admin, batch)
    assert set(ended) == {"ok", "authentication_error"}
    assert ended.count("ok") == len(provider.calls)


@pytest.mark.parametrize("header", ["x-claude-code-session-id", "session-id", "x-session-id"])
async def test_a_call_has_its_session_and_tags_and_the_keys_tags_win(admin, fleet, header):
    made = await admin.make(tags={"user": "ada"})
    headers = {header: "s" * 200, "x-kedge-tags": " repo = planted%2Ctag,user=bob,unset=,"}

    assert (await admin.ask(made["key"], headers=headers)).normal

    [record] = await until(lambda: records(fleet, made["id"]))
    assert (record.tags, record.session) == ({"repo": "planted,tag", "user": "ada"}, "s" * 128)
    assert b"planted" not in (await admin.get("/metrics")).body


async def test_bad_tags_are_refused(admin, provider):
    for tags in (
        "repo",
        "a b=c",
        "a=%00",
        "a=" + "x" * 257,
        ",".join(f"t{n}=x" for n in range(17)),
        f"k={KEYS['crew']}",
    ):
        refused = await admin.ask(KEYS["crew"], headers={"x-kedge-tags": tags})
        assert (refused.status, refused.error.startswith("x-kedge-tags: "), provider.calls) == (400, True, [])


async def test_the_commands_make_list_and_revoke_a_key(admin, fleet):
    async def kedge(*words, key=KEYS["root"]):
        env = {"KEDGE_URL": fleet.url, "KEDGE_KEY": key, "COLUMNS": "200"}
        return await asyncio.to_thread(CliRunner().invoke, main, words, env=env, catch_exceptions=False)

    secret = (await kedge("key", "create", "crew", "--name", "[bold]ci", "--budget-usd", "7")).stdout.strip()
    assert (await admin.ask(secret)).normal
    [row] = [line for line in (await kedge("key", "list")).stdout.splitlines() if "[bold]ci" in line]
    assert "of $7 a month" in row
    assert "$7.00 a month" in (await kedge("budgets", key=secret)).stdout
    assert "needs an admin key" in (await kedge("key", "list", key=secret)).stderr

    assert "(capped, crew, root)" in (await kedge("key", "create", "platform", "--name", "ana")).stderr
    assert "tenant `ops`" in (await kedge("key", "new", "ops", "--admin")).stderr
    assert "kedge key list" in (await kedge("key", "revoke", "key_0")).stderr

    assert (await kedge("key", "revoke", row.split()[0])).exit_code == 0
    assert (await admin.ask(secret)).status == 401
    for command in ("usage", "budgets"):
        assert "was revoked" in (await kedge(command, key=secret)).stderr
        assert "is not known" in (await kedge(command, key="mistyped")).stderr
        assert "pass --key" in (await kedge(command, key="")).stderr


SILENT_AGENT = """
import json, os, urllib.request
body = {"model": "priced", "max_tokens": 320, "messages": [{"role": "user", "content": "Hi"}]}
headers = {"content-type": "application/json", "x-api-key": os.environ["KEDGE_KEY"]}
call = urllib.request.Request(os.environ["KEDGE_URL"] + "/v1/messages", json.dumps(body).encode(), headers)
urllib.request.urlopen(call)
"""


async def test_a_run_ends_with_the_reason_for_its_own_refusal_only(admin, fleet, tmp_path):
    small = await admin.make(budget_usd=0.05)

    async def closing(program):
        command = [*KEDGE, "run", "--url", fleet.url, "--key", small["key"], sys.executable, "-c", program]
        options = {"env": clean_environment(tmp_path), "capture_output": True, "text": True}
        return (await asyncio.to_thread(subprocess.run, command, **options)).stderr

    assert "refused a call while the agent ran: This call could cost $0.3200" in await closing(SILENT_AGENT)
    assert "refused" not in await closing("pass")
    assert await admin.json("/v1/refusal", key=(await admin.make())["key"]) == {}
