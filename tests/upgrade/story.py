"""The traffic that a dump is made of. It writes keys of many kinds, and leaves work unfinished."""

import hashlib
import re
import time

import aiohttp

from kedge.simulator import Reply, ToolCall
from tests.batches.team import ask, openai_lines, requests, until
from tests.gateway.talk import Talk, table, words
from tests.upgrade import dump

PRICE = "price = { input = 3, output = 15, cache_read = 0.3, cache_write = 3.75, cache_write_1h = 6 }"
CONFIG = f"""\
compression.level = "dedupe"
batches.concurrency = 1

[providers]
anthropic = {{ base_url = "PROVIDER", min_prefix_tokens = 32 }}
openai = {{ base_url = "PROVIDER/v1", api_key = "openai-key", min_prefix_tokens = 32 }}
own = {{ preset = "anthropic", base_url = "PROVIDER", api_key = "own-key", batch = "fleet", min_prefix_tokens = 32 }}
cheap = {{ preset = "fireworks", base_url = "PROVIDER/v1", api_key = "cheap-key", min_prefix_tokens = 32 }}

[models]
claude.targets = [{{ provider = "anthropic", model = "claude-sonnet-4-6", {PRICE} }}]
own.targets = [{{ provider = "own", model = "claude-sonnet-4-6", {PRICE} }}]
gpt.targets = [{{ provider = "openai", model = "gpt-5.6", {PRICE} }}]
small.targets = [{{ provider = "cheap", model = "small", {PRICE} }}]

[tenants.team]
keys = ["sha256:{hashlib.sha256(b"kedge_team").hexdigest()}"]
admin = true
budget_usd = 1000
budget_period = "day"
requests_per_minute = 60000
"""
TARGETS = [
    {"path": "", "key": "caller-key", "model": "claude-sonnet-4-6"},
    {"path": "", "key": "own-key", "model": "claude-sonnet-4-6"},
    {"path": "/v1", "key": "openai-key", "model": "gpt-5.6"},
    {"path": "/v1", "key": "cheap-key", "model": "small"},
]
CONVERSATIONS = {  # The client's dialect, the model, and how its provider caches.
    "messages": ("messages", "claude", "markers"),
    "chat": ("chat", "gpt", "explicit"),
    "responses": ("responses", "gpt", "explicit"),
    "messages-to-chat": ("messages", "small", "automatic"),
    "chat-to-messages": ("chat", "own", "markers"),
}
PATHS = {"messages": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}
MESSAGE_BATCHES = "/v1/messages/batches"
_VARYING = [
    (r"(msgbatch_|batch_|file-)[0-9a-f]{30}", r"\1ID"),
    (r"\d{4}-\d\d-\d\d", "DAY"),
    (r":gaps:\d+", ":gaps:WEEK"),
    (r":inbox:.*", ":inbox:PROCESS"),
    (r":origin:[0-9a-f]{32}", ":origin:REPLY"),
]


def call(name, number):
    """A conversation's first, second or third call. Only the ledger can give the third its earlier edits."""
    dialect, model, caching = CONVERSATIONS[name]
    talk = Talk(dialect, model, system=f"{name} {words('system', 40)}", tag=name)
    talk.use_tool(table(name, rows=6))
    if number >= 2:
        talk.use_tool("retrying\n" * 30 + "gave up, \N{SNOWMAN}")
    if number >= 3:
        talk.reply()
    headers = {"x-app": "cli", "x-private": "for the caller's vendor", "anthropic-beta": "some-beta"}
    if number >= 3:
        headers["x-kedge-compression"] = "off"
    return {"path": PATHS[dialect], "caching": caching, "headers": headers, "body": talk.body(stream=number == 2)}


def pattern(key):
    """A key's name without the parts that differ from run to run."""
    for varying, fixed in _VARYING:
        key = re.sub(varying, fixed, key)
    return key


async def tell(visit, client):
    """Run it on a fleet with an empty Redis. The worker and the aggregator are dead at the end."""
    fleet = visit.fleet
    client.config_set("notify-keyspace-events", "KA")
    with client.pubsub(ignore_subscribe_messages=True) as heard:
        heard.psubscribe("__keyspace@*")
        client.xadd("kedge:1:usage", {"not": "a record"})
        sent = {f"{name} 1": await _open(visit, name) for name in CONVERSATIONS}
        await _ask_once(visit)
        await _miss_the_cache(visit)
        finished = await _finish_batches(visit)
        await until(lambda: client.xlen("kedge:1:usage") == 0)
        fleet.kill(fleet.aggregators[0])
        sent |= {f"{name} 2": await visit.call(call(name, 2)) for name in CONVERSATIONS}
        running = await _start_batches(visit, client)
        names = set(client.pubsub_channels("kedge:*"))
        fleet.kill(fleet.workers[0])
        keys = dump.save(client)
        names.update(keys)
        heard.ping()
        while (message := heard.get_message(timeout=0.1) or heard.get_message(timeout=1)) and message["type"] != "pong":
            names.add(message["channel"].partition(":")[2])
    client.config_set("notify-keyspace-events", "")
    shipped = [batch for batch in visit.remote.batches.values() if batch.answers is None]
    facts = {
        "made_at": int(time.time()),
        "provider_url": fleet.provider_url,
        "targets": TARGETS,
        "names": sorted(set(map(pattern, names))),
        "sent": sent,
        "finished": finished,
        "running": running,
        "shipped": [{"id": batch.id, "dialect": batch.dialect, "requests": batch.requests} for batch in shipped],
    }
    return keys, facts


async def _open(visit, name):
    """The reply is the tool call that the second call goes on from, with reasoning that some targets need back."""
    call_id = f"call_{name}_2"
    visit.provider.script.append(Reply(thinking="Look again.", calls=[ToolCall("query", {"path": call_id}, call_id)]))
    return await visit.call(call(name, 1))


async def _ask_once(visit):
    """A question about a document, which is answered at the second try."""
    document = [{"type": "text", "text": words("document", 60)}, {"type": "text", "text": "Who wrote it?"}]
    visit.provider.script.append(Reply(status=529))
    await visit.post(PATHS["messages"], json=ask("own", document))


async def _miss_the_cache(visit):
    talk = Talk("messages", "claude", system=words("miss", 200), tag="miss").use_tool("ok")
    await visit.post(PATHS["messages"], json=talk.body())
    talk.system = f"It is a new day. {talk.system}"
    await visit.post(PATHS["messages"], json=talk.reply().body())


async def _finish_batches(visit):
    visit.provider.script += [Reply("Fine."), Reply(status=400, message="No.")]
    batch = await visit.post(MESSAGE_BATCHES, json={"requests": requests("own", 2)})
    path = f"{MESSAGE_BATCHES}/{batch['id']}"
    finished = {path: await visit.ended(path)}
    form = aiohttp.FormData({"purpose": "batch"})
    form.add_field("file", openai_lines([ask("small", "Hello.")]), filename="in.jsonl")
    file = await visit.post("/v1/files", data=form)
    order = {"input_file_id": file["id"], "endpoint": PATHS["chat"], "completion_window": "24h"}
    batch = await visit.post("/v1/batches", json=order)
    path = f"/v1/batches/{batch['id']}"
    return finished | {path: await visit.ended(path)}


async def _start_batches(visit, client):
    """One waits at the provider. The fleet runs the other: one item is done, one in flight and one not begun."""
    visit.remote.paused = True
    shipped = await visit.post(MESSAGE_BATCHES, json={"requests": requests("claude", 2)})
    shipments = f"kedge:1:t:team:batch-shipments:{shipped['id']}"
    await until(lambda: any(name in "".join(client.hvals(shipments)) for name in visit.remote.batches))
    visit.provider.script += [Reply("Before the upgrade."), Reply("Never heard.", delay=600)]
    own = await visit.post(MESSAGE_BATCHES, json={"requests": requests("own", 3)})
    await until(lambda: not visit.provider.script)
    await until(lambda: client.hget(f"kedge:1:t:team:batch-record:{own['id']}", "succeeded") == "1")
    return {
        f"{MESSAGE_BATCHES}/{shipped['id']}": {"r0": "Done.", "r1": "Done."},
        f"{MESSAGE_BATCHES}/{own['id']}": {"r0": "Before the upgrade.", "r1": "Done.", "r2": "Done."},
    }
