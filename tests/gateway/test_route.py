import asyncio
from itertools import pairwise

import pytest

from kedge.simulator import Reply, ToolCall
from shared.dialects import CHAT, MESSAGES
from shared.queue.protocol import Envelope
from tests.fleet import free_port
from tests.gateway.conftest import CHEAP, DEAR
from tests.gateway.talk import CLAUDE, Talk, table, words
from workers.pipeline.edits.anchor import Known, Policy, anchor
from workers.pipeline.history.request import Request
from workers.pipeline.planning.headers import forwarded_query
from workers.serving import prepare
from workers.transports.failure import Failure

BUSY = Reply(status=529, message="Overloaded", headers={"retry-after": "0"})


def routes(routing="ordered", targets=(DEAR, CHEAP), extra=""):
    return f'{extra}\n[models.agent]\nrouting = "{routing}"\ntargets = [{", ".join(targets)}]\n'


def told(answer):
    return answer.headers["x-kedge-target"].split("/")[0], answer.headers["x-kedge-route"]


async def play_a_reroute(bench):
    """Twenty calls, of which the ninth to the twelfth are rerouted. Gives the calls that fell short of the cache."""
    workers, talk = [bench.worker(routes()) for _ in range(2)], Talk(model="agent")
    for number in range(1, 21):
        bench.anthropic.respond = lambda _, down=9 <= number <= 12: BUSY if down else Reply("Done.")
        await bench.send(talk.use_tool(table(number, 60)), worker=workers[number % 2])
        await asyncio.sleep(0.002)
    served = [
        [call.bill for call in provider.calls if call.status == 200] for provider in (bench.anthropic, bench.cheap)
    ]
    assert list(map(len, served)) == [16, 4]
    return [after for bills in served for before, after in pairwise(bills) if after.read < before.total]


async def test_a_reroute_at_the_ninth_call_of_twenty_collapses_no_cache(bench):
    assert await play_a_reroute(bench) == []
    assert b'\\n    \\"status\\"' not in bench.cheap.calls[-1].raw


async def test_that_reroute_does_collapse_if_only_anthropic_is_anchored(bench, monkeypatch):
    def plan_by_destination(call, target, choices, plan=prepare.plan):
        if target.provider.name != "anthropic":
            call = prepare.replace(call, anchored=anchor(call.history, Known(), Policy("safe")).request)
        return plan(call, target, choices)

    monkeypatch.setattr(prepare, "plan", plan_by_destination)

    assert len(await play_a_reroute(bench)) == 3


@pytest.mark.parametrize(
    "fault",
    [Reply(status=429), Reply(status=500), Reply("Hi", error_after=0), Reply("Hi", cut_after=0), Reply("Hi", delay=60)],
    ids=["429", "500", "error event first", "cut before any event", "timeout"],
)
async def test_a_fault_before_the_reply_begins_fails_over(bench, fault):
    bench.worker(routes(extra="[limits]\nprovider_silence_seconds = 1"))
    bench.anthropic.script.append(fault)

    answer = await bench.send(Talk(model="agent").body(stream=True))

    assert (told(answer), answer.events[-1]["type"]) == (("cheap", "failover"), "message_stop")
    assert [record.outcome for record in await bench.records()] == ["failed", "ok"]


async def test_a_refused_connection_fails_over(bench):
    dead = f'[providers.dead]\nbase_url = "http://127.0.0.1:{free_port()}"'
    bench.worker(routes(targets=['{ provider = "dead", model = "m" }', CHEAP], extra=dead))

    assert told(await bench.send(Talk(model="agent"))) == ("cheap", "failover")


@pytest.mark.parametrize("fault", [Reply(words(1, 50), cut_after=4), Reply(words(1, 50), error_after=4)])
async def test_a_fault_after_the_reply_begins_ends_it_in_an_error(bench, fault):
    bench.worker(routes())
    bench.anthropic.script.append(fault)

    answer = await bench.send(Talk(model="agent").body(stream=True))

    assert (answer.events[-1]["type"], bench.cheap.calls) == ("error", [])
    assert (await bench.last()).tokens.prompt == bench.anthropic.calls[0].bill.total


async def test_a_400_is_passed_on_untouched_and_never_failed_over(bench):
    bench.worker(routes())
    bench.anthropic.script.append(Reply(status=400, message="No."))

    answer = await bench.post(Talk(model="agent"))

    assert (answer.status, answer.json["error"]["message"], bench.cheap.calls) == (400, "No.", [])


async def test_when_every_target_fails_the_caller_gets_the_providers_own_error(bench):
    bench.worker(routes())
    bench.anthropic.respond = bench.cheap.respond = lambda _: BUSY

    answer = await bench.post(Talk(model="agent"))

    assert (answer.status, answer.json["error"]["message"], answer.headers["retry-after"]) == (529, "Overloaded", "0")
    assert (len(bench.anthropic.calls), len(bench.cheap.calls)) == (3, 3)


async def test_a_long_retry_after_goes_to_the_caller_and_is_not_waited_out(bench):
    bench.anthropic.script.append(Reply(status=429, headers={"retry-after": "120"}))

    answer = await bench.post(Talk())

    assert (answer.status, answer.headers["retry-after"], len(bench.anthropic.calls)) == (429, "120", 1)
    await bench.send(Talk())  # The only target is tried even while it cools down.


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(headers, seconds):
    assert Failure(429, b"", headers).retry_after == seconds


async def test_a_cooldown_is_shared_by_workers_and_ordered_routing_goes_back_after_it(bench):
    first, second, talk = bench.worker(routes()), bench.worker(routes()), Talk(model="agent")
    bench.anthropic.script.append(Reply(status=429, headers={"retry-after": "60"}))
    await bench.send(talk, worker=first)

    during = await bench.send(talk.reply(), worker=second)
    [cooldown] = await bench.store.client.keys("*cooldown*")
    assert 50 < await bench.store.client.ttl(cooldown) <= 60
    await bench.store.client.delete(cooldown)
    after = await bench.send(talk.reply(), worker=second)

    assert (told(during), told(after)) == (("cheap", "cooldown"), ("anthropic", "ordered"))


async def test_least_cost_stays_on_a_warm_dear_target_and_leaves_it_once_cold(bench):
    bench.worker(routes("least-cost"))
    await bench.send(talk := Talk().use_tool(words("big", 30_000)))
    talk.model = "agent"

    warm = await bench.send(talk.reply())
    await bench.wait(400)
    cold = await bench.send(talk.reply())

    assert (told(warm), told(cold)) == (("anthropic", "least-cost"), ("cheap", "least-cost"))


async def test_a_conversation_keeps_to_one_of_two_credentials(bench):
    twin = '[providers.twin]\npreset = "anthropic"\nbase_url = "ANTHROPIC"\napi_key = "twin-key"'
    bench.worker(routes("least-cost", [DEAR, DEAR.replace("anthropic", "twin")], twin))
    bench.anthropic.script.append(BUSY)
    talk = Talk(model="agent")

    for _ in range(4):
        await bench.send(talk.use_tool())

    assert [call.account for call in bench.anthropic.calls] == ["caller-key"] + ["twin-key"] * 4


async def test_a_target_with_too_small_a_window_is_skipped(bench):
    bench.worker(routes(targets=[CHEAP.replace("model =", "context_window = 1000, model ="), DEAR]))

    assert told(await bench.send(Talk(model="agent"))) == ("anthropic", "context-window")


async def test_a_server_tool_goes_to_a_target_that_has_it_or_is_refused_by_name(bench):
    body = Talk(model="agent").body(tools=[{"type": "web_search_20250305", "name": "web_search"}])

    served = await bench.send(body, worker=bench.worker(routes(targets=[CHEAP, DEAR])))
    refused = await bench.post(body, worker=bench.worker(routes(targets=[CHEAP])))

    assert told(served) == ("anthropic", "ineligible")
    assert refused.status == 400 and "web_search_20250305" in refused.json["error"]["message"]


async def test_a_request_that_names_a_stored_response_goes_only_where_that_is_held(bench):
    bench.worker(routes(targets=['{ provider = "openai", model = "gpt-5.5" }', CHEAP]))
    bench.openai.script.append(BUSY)
    first = await bench.send({"model": "agent", "input": "Hi."}, "responses")
    bench.cheap.respond = lambda _: BUSY

    answer = await bench.post(
        {"model": "agent", "input": "More.", "previous_response_id": first.json["id"]}, "responses"
    )

    assert (answer.status >= 500, told(answer)[0], len(bench.openai.calls)) == (True, "cheap", 1)


async def test_a_sharded_cache_gets_one_key_for_a_conversation_unless_the_client_sent_one(bench):
    bench.worker(routes(targets=[CHEAP]))
    one, other, direct = Talk(model="agent"), Talk(model="agent"), Talk("chat")
    for talk in (one, other, one, direct, direct):
        await bench.send(talk.use_tool())
    await bench.send(one, headers={"x-session-affinity": "mine"})
    await bench.send(direct.body(prompt_cache_key="mine"), "chat")

    shards = [call.headers["x-session-affinity"] for call in bench.cheap.calls]
    names = [call.body["prompt_cache_key"] for call in bench.openai.calls]
    assert shards[1] != shards[0] == shards[2] and names[0] == names[1]
    assert shards[3] == names[2] == "mine"


async def test_what_translation_drops_is_named_in_a_header(bench):
    bench.worker(routes(targets=[CHEAP]))

    answer = await bench.send(Talk(model="agent").body(next_year=1), headers={"anthropic-beta": "x"})

    assert answer.headers["x-kedge-dropped"] == "anthropic-beta, next_year"


async def test_a_chat_client_that_echoes_no_thinking_still_gives_claude_its_own_back(bench):
    routed = routes(targets=[DEAR], extra="").replace("anthropic", "keyed")
    config = f'[providers.keyed]\npreset = "anthropic"\nbase_url = "ANTHROPIC"\napi_key = "k"\n{routed}'
    bench.anthropic.script.append(Reply(thinking="Hm.", calls=[ToolCall("query", {"path": "call_1"}, "call_1")]))
    talk = Talk("chat", "agent")
    await bench.send(talk.body(reasoning_effort="high"), "chat", worker=bench.worker(config))
    talk.steps.append(("tool", "call_1", "query", "ok"))

    await bench.send(talk.body(reasoning_effort="high"), "chat", worker=bench.worker(config))

    sent = bench.anthropic.calls[-1].body
    assert (sent["model"], sent["messages"][1]["content"][0]["thinking"]) == (CLAUDE, "Hm.")


@pytest.mark.parametrize("target", [DEAR, CHEAP])
async def test_a_messages_reply_names_the_model_that_was_asked_for(bench, target):
    bench.worker(routes(targets=[target]))

    whole = await bench.send(Talk(model="agent"))
    streamed = await bench.send(Talk(model="agent").body(stream=True))

    assert whole.json["model"] == streamed.events[0]["message"]["model"] == "agent"


async def test_a_callers_query_reaches_only_its_own_vendor(bench):
    bench.worker(routes(targets=[CHEAP]))
    envelope = Envelope("r", "default", "chat", query="beta=true&key=secret")

    queries = [
        forwarded_query(envelope, target, CHAT)
        for model in ("gpt-5.5", "agent")
        for target in bench.workers[0].preparer.catalog.targets(envelope, Request.of(CHAT, {"model": model}))
    ]

    assert queries == ["beta=true&key=secret", "beta=true"]


async def test_calls_that_share_a_large_head_share_a_shard_but_not_a_conversation(bench):
    for question in ("Who?", "Why?"):
        talk = Talk("chat", system=words("shared", 1500))
        talk.steps = [("user", [{"type": "text", "text": "Context."}, {"type": "text", "text": question}])]
        await bench.send(talk)

    assert len({call.body["prompt_cache_key"] for call in bench.openai.calls}) == 1
    assert len({record.conversation for record in await bench.records()}) == 2


async def test_a_chain_of_stored_responses_keeps_its_shard_and_conversation(bench):
    body = {"model": "gpt-5.5", "input": "Hi."}
    for _ in range(3):
        body["previous_response_id"] = (await bench.send(body, "responses")).json["id"]

    assert len({call.body["prompt_cache_key"] for call in bench.openai.calls}) == 1
    assert len({record.conversation for record in await bench.records()}) == 1


async def test_a_file_id_goes_to_a_target_of_the_clients_dialect(bench):
    bench.worker(routes(targets=[CHEAP, DEAR]))
    await bench.send(talk := Talk(model="agent"))

    answer = await bench.send(talk.reply([{"type": "image", "source": {"type": "file", "file_id": "file_1"}}]))

    assert told(answer) == ("anthropic", "provider-state")


async def test_tokens_are_counted_by_the_target_that_would_get_the_call(bench):
    bench.worker(routes(targets=[CHEAP, DEAR]))
    searching = Talk(model="agent").body(tools=[{"type": "web_search_20250305", "name": "web_search"}])

    estimated = await bench.send(Talk(model="agent"), action="count_tokens")
    counted = await bench.send(searching, action="count_tokens")

    assert estimated.json["input_tokens"] > 1000 and estimated.headers["x-kedge-estimated"] == "true"
    assert counted.json["input_tokens"] == bench.anthropic.counts[0].bill.total


async def test_a_stream_that_opens_with_an_error_is_metered_as_that_error(bench):
    bench.anthropic.script.append(Reply("Hi", error_after=0))

    await bench.send(Talk().body(stream=True))

    assert [(record.status, record.cost_usd > 0) for record in await bench.records()] == [(529, False), (200, True)]


async def test_only_a_providers_own_batch_api_is_priced_at_half(bench):
    catalog, request = bench.worker(routes()).preparer.catalog, Request.of(MESSAGES, {"model": "agent"})

    usual, batched = (catalog.targets(Envelope("r", "default", "messages"), request, in_batch=b) for b in (False, True))

    assert [b.rates(1).input / a.rates(1).input for a, b in zip(usual, batched, strict=True)] == [0.5, 1]
