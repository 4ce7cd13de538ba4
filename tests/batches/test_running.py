"""What the provider is sent, and what it costs."""

import asyncio
import json
import time

import anthropic
import pytest

from kedge.simulator import Reply, ToolCall
from tests.batches.team import PROVIDER_KEY, ask, openai_lines, requests, until

TOOLS = [{"name": "search", "description": "Searches.", "input_schema": {"type": "object"}}]


def long_prompt(topic):
    return " ".join(f"Rule {n} of {topic} holds." for n in range(600))


async def test_the_fleet_writes_a_shared_prefix_once(team):
    team.provider.script.append(Reply("First.", delay=0.3))
    batch, _ = await team.run(requests("fleet", 12, system=long_prompt("fleets")))
    assert [bool(call.bill.read) for call in team.provider.calls] == [False] + [True] * 11
    assert (batch.kedge["full_price"], team.remote.batches) == (12, {})


async def test_a_providers_batch_is_half_price_and_metered_once_though_fetched_twice(team):
    team.remote.results_before_cut = 3
    batch, _ = await team.run(requests("claude", 6), "metered")

    assert len(team.remote.batches) == 1
    tokens = sum(call.bill.fresh + call.output_tokens for call in team.provider.calls)
    usage = await team.usage("metered", 6)
    assert (team.provider.calls[0].account, batch.kedge["half_price"], usage["requests"]) == (PROVIDER_KEY, 6, 6)
    assert [batch.kedge["cost_usd"], usage["cost_usd"]] == pytest.approx([tokens * 5e-6] * 2)


@pytest.mark.parametrize(("count", "sizes"), [(3, [3]), (20, [1, 19])])
async def test_one_item_goes_ahead_only_where_that_saves_enough(team, count, sizes):
    await team.run(requests("claude", count, system=long_prompt(count)))
    assert [len(batch.requests) for batch in team.remote.batches.values()] == sizes
    assert team.provider.calls[0].bill.write_1h > 2000


async def test_a_conversation_stays_cached_from_a_call_through_a_batch_and_back(team):
    team.provider.respond = lambda _: Reply(calls=[ToolCall("search", {})])
    body, messages = ask("claude", "Look.", system=long_prompt("agents"), tools=TOOLS), team.anthropic().messages

    def go_on(reply):
        rows = json.dumps([{"id": n, "name": f"row {n}"} for n in range(200)], indent=4)
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": rows}
        body["messages"] += [{"role": "assistant", "content": [reply.content[0].to_dict()]}]
        body["messages"] += [{"role": "user", "content": [result]}]

    go_on(await messages.create(**body))
    go_on((await team.run([{"custom_id": "step", "params": body}]))[1]["step"].message)
    await messages.create(**body)

    first, batched, last = team.provider.calls
    assert len(batched.raw) < len(first.raw) + len(body["messages"][2]["content"][0]["content"]) * 0.8
    assert (batched.bill.read, last.bill.read) == (first.bill.total, batched.bill.total)


async def test_thinking_bound_to_other_text_goes_again_with_drop_block(team):
    team.provider.model.binds_thinking = True
    body = ask("claude", "Think.", thinking={"type": "adaptive"})
    thought = {"type": "thinking", "thinking": "Hm.", "signature": team.provider.model.sign(body, "Hm.")}
    body["messages"] += [{"role": "assistant", "content": [thought, {"type": "text", "text": "Yes."}]}]
    body["messages"] += [{"role": "user", "content": "Go on."}]
    _, results = await team.run([{"custom_id": "a", "params": body | {"system": "Added since."}}])
    assert (results["a"].type, len(team.provider.rejections), len(team.remote.batches)) == ("succeeded", 1, 2)


async def test_one_batch_can_mix_dialects_and_ways_to_run(team):
    entries = [{"custom_id": model, "params": ask(model, "Hi")} for model in ("fleet", "claude", "gpt")]
    batch, results = await team.run(entries)
    assert [result.message.content[0].text for result in results.values()] == ["Done."] * 3
    assert (batch.kedge["half_price"], batch.kedge["full_price"]) == (2, 1)


async def test_an_item_for_which_the_provider_refuses_a_whole_batch_fails_alone(team):
    entries = requests("claude", 5)
    entries[3]["params"]["speed"] = "fast"
    _, results = await team.run(entries)
    assert [name for name, result in results.items() if result.type != "succeeded"] == ["r3"]


async def test_a_line_for_which_openai_fails_a_whole_file_fails_alone(team):
    content = openai_lines([ask("gpt", "One"), ask("gpt", "Two", speed="fast"), ask("gpt", "Three")])
    _, lines = await team.file_ended(await team.submit_file(content))
    assert [lines[f"r{n}"]["response"]["status_code"] for n in range(3)] == [200, 400, 200]


async def test_a_refused_batch_is_sent_again_or_fails_but_never_runs_at_full_price(team):
    team.remote.refusals += [Reply(status=429), Reply(status=500), Reply(status=404)]
    _, lines = await team.file_ended(await team.submit_file(openai_lines([ask("gpt", "Hi")])))
    assert 'set batch = "fleet"' in lines["r0"]["response"]["body"]["error"]["message"]
    assert team.provider.calls == []


async def test_a_429_pauses_the_whole_batch_and_fails_no_item(team):
    times = []

    def respond(_):
        times.append(time.monotonic())
        return Reply(status=429, headers={"retry-after": "0.5"}) if times[-1] < times[0] + 0.4 else Reply("Done.")

    team.provider.respond = respond
    batch, _ = await team.run(requests("fleet", 30))
    assert (batch.request_counts.succeeded, len(times) <= 30 + 8) == (30, True)


async def test_a_model_that_the_tenant_may_not_use_is_not_called(team):
    entries = [{"custom_id": model, "params": ask(model, "Hi")} for model in ("fleet", "claude")]
    _, results = await team.run(entries, "narrow")
    assert (results["fleet"].type, results["claude"].error.error.type) == ("succeeded", "permission_error")
    assert (len(team.provider.calls), team.remote.batches) == (1, {})


async def test_submissions_and_items_keep_to_the_rate_limit(team):
    await team.batches("once").create(requests=requests("fleet", 1, stream=True))
    with pytest.raises(anthropic.RateLimitError):
        await team.batches("once").create(requests=requests("fleet", 1))
    began = time.monotonic()
    await team.batches("slow").create(requests=requests("fleet", 6))
    await until(lambda: len(team.provider.calls) == 6)
    assert time.monotonic() - began > 0.4  # A busy machine can only make this longer.


@pytest.mark.parametrize(("model", "tenant", "affordable"), [("claude", "thrifty", 5), ("fleet", "frugal", 2)])
async def test_a_batch_spends_a_budget_and_no_more(team, model, tenant, affordable):
    """At half price an item holds $0.0026 and costs $0.0017, so only three can be in flight, but five fit in turn."""
    team.provider.respond = lambda _: Reply("word " * 330)
    batch, results = await team.run(requests(model, 7, max_tokens=500), tenant)
    assert batch.kedge["cost_usd"] <= 0.01
    assert {result.error.error.type for result in results.values() if result.type == "errored"} == {"rate_limit_error"}
    assert batch.request_counts.succeeded == len(team.provider.calls) == affordable


async def test_a_cancel_stops_the_items_that_wait_for_a_shared_prefix(team):
    team.provider.script.append(Reply("First.", delay=3))
    batch = await team.batches().create(requests=requests("fleet", 12, system=long_prompt("cancelling")))
    await until(lambda: team.provider.calls)
    await team.batches().cancel(batch.id)
    batch, _ = await team.ended(batch)
    assert (batch.request_counts.canceled, len(team.provider.calls)) == (11, 1)


async def test_a_429_pauses_the_items_that_wait_for_a_shared_prefix(team):
    team.provider.script.append(Reply(status=429, delay=0.2, headers={"retry-after": "50"}))
    batch = await team.batches().create(requests=requests("fleet", 12, system=long_prompt("pausing")))
    await until(lambda: team.provider.calls)
    await asyncio.sleep(0.6)
    await team.batches().cancel(batch.id)
    await team.ended(batch)
    assert len(team.provider.calls) == 1


async def test_a_result_is_one_line_to_splitlines_too(team):
    team.provider.script.append(Reply("a\u2028b\x85c"))
    batch, lines = await team.file_ended(await team.submit_file(openai_lines([ask("fleet", "Hi")])))
    assert len((await team.openai().files.content(batch.output_file_id)).text.splitlines()) == 1
    assert lines["r0"]["response"]["body"]["choices"][0]["message"]["content"] == "a\u2028b\x85c"


async def test_a_batch_that_overflows_the_providers_queue_goes_in_parts(team):
    team.remote.queue_room = 3
    filed = await team.submit_file(openai_lines([ask("gpt", "Hi")] * 5))

    assert (await team.file_ended(filed))[0].request_counts.completed == len(team.provider.calls) == 5
