import asyncio

import aiohttp

TOOLS = [{"name": "read", "description": "Reads a file. " * 900, "input_schema": {"type": "object"}}]
COLUMNS = ("requests", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


async def test_rollups_equal_the_providers_own_totals_to_the_token(fleet, provider):
    model = "claude-sonnet-4-5-rollups"  # A name of its own, since other tests use this fleet.
    body = {"model": model, "max_tokens": 100, "tools": TOOLS, "messages": []}
    headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}
    async with aiohttp.ClientSession(fleet.url, headers=headers) as http, asyncio.timeout(20):
        for turn in range(6):
            body["messages"].append({"role": "user", "content": f"Count the rollups of turn {turn}. " * 50})
            async with http.post("/v1/messages", json=body | {"stream": turn % 2 == 1}) as reply:
                assert reply.status == 200, await reply.text()
                await reply.read()
            body["messages"].append({"role": "assistant", "content": "Done."})
        row = {"requests": 0}
        while row["requests"] < 6:
            await asyncio.sleep(0.05)
            summary = await (await http.get("/v1/usage/summary?period=7d&group_by=model&limit=1000")).json()
            row = next((each for each in summary["rows"] if each["key"] == model), row)

    billed = [(1, call.bill.fresh, call.bill.read, call.bill.written, call.output_tokens) for call in provider.calls]
    assert [row[column] for column in COLUMNS] == [sum(column) for column in zip(*billed, strict=True)]
    assert row["cache_read_tokens"] > 0
