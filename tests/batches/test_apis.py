"""The two APIs, driven by their official SDKs."""

import asyncio

import anthropic
import openai
import pytest
import redis

from kedge.simulator import Reply
from shared.batches.blobs import CHUNK_BYTES
from shared.redis import keys
from tests.batches.team import CHAT, ask, openai_lines, requests, until


@pytest.mark.parametrize("model", ["fleet", "claude"])
async def test_each_item_gets_its_own_reply_and_a_bad_one_fails_alone(team, model):
    team.provider.respond = lambda call: Reply(f"Echo {call.body['messages']}")
    entries = requests(model, 6)
    entries[1]["params"]["messages"] = []
    entries[2]["params"]["stream"] = True
    del entries[3]["params"]["max_tokens"]

    batch, results = await team.run(entries)

    assert (batch.request_counts.succeeded, batch.request_counts.errored) == (3, 3)
    assert all(f"Case {n}." in results[f"r{n}"].message.content[0].text for n in (0, 4, 5))
    assert [results[f"r{n}"].error.error.message.split(":")[0] for n in (1, 2, 3)] == [
        "messages",
        "stream",
        "max_tokens",
    ]
    assert (await team.batches().delete(batch.id)).id == batch.id
    with pytest.raises(anthropic.NotFoundError):
        await team.batches().retrieve(batch.id)


@pytest.mark.parametrize("model", ["fleet", "gpt"])
async def test_a_file_becomes_an_output_file_and_an_error_file(team, model):
    content = openai_lines([ask(model, "One"), {"model": model}, ask(model, "Two")])
    batch, lines = await team.file_ended(await team.submit_file(content, metadata={"job": "nightly"}))

    counts, files = batch.request_counts, team.openai().files
    assert (batch.status, counts.completed, counts.failed, batch.metadata) == ("completed", 2, 1, {"job": "nightly"})
    assert lines["r2"]["response"]["body"]["choices"][0]["message"]["content"] == "Done."
    assert lines["r1"]["response"]["status_code"] == 400
    assert (await files.content(batch.input_file_id)).content == content
    assert (await files.retrieve(batch.output_file_id)).bytes == len(
        (await files.content(batch.output_file_id)).content
    )
    outputs = [file.id async for file in files.list(purpose="batch_output", limit=1)]
    assert {batch.output_file_id, batch.error_file_id} <= set(outputs) and batch.input_file_id not in outputs
    assert (await team.openai().batches.list(limit=1)).data[0].id == batch.id
    assert (await files.delete(batch.output_file_id)).deleted
    with pytest.raises(openai.NotFoundError):
        await files.content(batch.output_file_id)


async def test_responses_run_in_a_batch(team):
    content = openai_lines([{"model": "gpt", "input": "Hi"}], "/v1/responses")
    _, lines = await team.file_ended(await team.submit_file(content, "/v1/responses"))
    assert lines["r0"]["response"]["body"]["output"][0]["content"][0]["text"] == "Done."


async def test_lists_page_both_ways(team):
    batches = team.batches("paged")
    made = [(await batches.create(requests=requests("fleet", 1, stream=True))).id for _ in range(5)]
    assert [batch.id async for batch in batches.list(limit=2)] == made[::-1]
    page = await batches.list(before_id=made[0], limit=2)
    assert ([batch.id for batch in page.data], page.has_more) == ([made[2], made[1]], True)
    with pytest.raises(anthropic.BadRequestError, match="limit"):
        await batches.list(limit=0)


async def test_cancelling_keeps_the_calls_in_flight_and_sends_no_more(team):
    team.provider.respond = lambda _: Reply("Slow.", delay=1)
    batch = await team.batches().create(requests=requests("fleet", 30))
    await until(lambda: len(team.provider.calls) == 8)
    with pytest.raises(anthropic.BadRequestError, match="has not ended"):
        await team.batches().delete(batch.id)

    assert (await team.batches().cancel(batch.id)).processing_status == "canceling"

    counts = (await team.ended(batch))[0].request_counts
    assert (counts.succeeded, counts.canceled, len(team.provider.calls)) == (8, 22, 8)


async def test_cancelling_reaches_the_providers_batch(team):
    team.remote.paused = True
    batch = await team.submit_file(openai_lines([ask("gpt", "Hi")]))
    await until(lambda: team.remote.batches)
    await team.openai().batches.cancel(batch.id)
    batch, lines = await team.file_ended(batch)
    assert (batch.status, lines["r0"]["error"]["code"], team.provider.calls) == ("cancelled", "batch_cancelled", [])


async def test_no_tenant_sees_anothers_batches_or_files(team):
    theirs = await team.batches().create(requests=requests("fleet", 1, stream=True))
    job = await team.submit_file(openai_lines([{}]))
    batches, client, file = team.batches("other"), team.openai("other"), job.input_file_id
    tries = [use(theirs.id) for use in (batches.retrieve, batches.cancel, batches.delete)]
    tries += [use(job.id) for use in (client.batches.retrieve, client.batches.cancel)]
    tries += [use(file) for use in (client.files.retrieve, client.files.content, client.files.delete)]
    tries += [client.batches.create(input_file_id=file, endpoint=job.endpoint, completion_window="24h")]

    assert [fault.status_code for fault in await asyncio.gather(*tries, return_exceptions=True)] == [404] * 9
    assert [(await each.list()).data for each in (batches, client.batches, client.files)] == [[], [], []]
    await team.ended(theirs)
    async with team.http.get(
        f"/v1/messages/batches/{theirs.id}/results", headers={"x-api-key": "kedge_other"}
    ) as reply:
        assert reply.status == 404


async def test_a_batch_stored_by_a_newer_version_is_not_misread(team):
    batch, _ = await team.run(requests("fleet", 1))
    with redis.Redis.from_url(team.fleet.redis_url) as client:
        client.hincrby(key := keys.batch_part("main", "record", batch.id), "version")
        with pytest.raises(anthropic.InternalServerError, match="newer Kedge"):
            await team.batches().retrieve(batch.id)
        client.delete(key)


async def test_a_file_that_cannot_be_read_to_its_end_makes_no_batch(team):
    line = openai_lines([ask("gpt", "Hi")])
    client = team.openai()
    file = await client.files.create(file=("in.jsonl", line + b" " * 3 * CHUNK_BYTES), purpose="batch")
    with redis.Redis.from_url(team.fleet.redis_url) as store:
        store.rpop(keys.batch_part("main", "content", file.id))

    with pytest.raises(openai.NotFoundError, match="Upload it again"):
        await client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")


async def test_bad_input_is_refused_in_the_callers_dialect(team):
    with pytest.raises(anthropic.BadRequestError, match="'r0' is already"):
        await team.batches().create(requests=requests("fleet", 1) * 2)
    with pytest.raises(openai.BadRequestError, match="line 2"):
        await team.submit_file(openai_lines([ask("gpt", "Hi")]) + b"oops\n")
    with pytest.raises(openai.BadRequestError, match="endpoint"):
        await team.submit_file(b"{}", "/v1/embeddings")
    with pytest.raises(openai.BadRequestError, match="purpose"):
        await team.openai().files.create(file=("a.jsonl", b"{}"), purpose="fine-tune")


async def test_an_upload_past_the_limit_is_refused_before_it_is_read(team):
    reader, writer = await asyncio.open_connection("127.0.0.1", team.fleet.edges[0].port)
    headers = (
        f"host: localhost\r\nx-api-key: kedge_main\r\ncontent-type: application/json\r\ncontent-length: {257 << 20}"
    )
    writer.write(f"POST /v1/messages/batches HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()
