"""How fast a real aggregator rolls up 100,000 records, and answers a 30-day summary: `python benchmarks/rollups.py`.

The records are made up. It exits with 1 if a total is wrong or a target is missed.
"""

import argparse
import json
import random
import statistics
import sys
import time
import urllib.request
from pathlib import Path
from typing import get_args

import msgspec
import redis

from shared.redis import keys

sys.path.insert(0, str(Path(__file__).parent.parent))

from shared.usage import layout
from shared.usage.record import STREAM_FIELD, Cause, Miss, Record, Tokens
from tests.fleet import Fleet, wait_for

RECORDS = 100_000
ROLLUP_SECONDS = 20
SUMMARY_MS = 100


def made_up(count, tenants):
    """Over 29 days, in order of time. A fifth are one-off calls, so each day has more conversations than rows."""
    draw = random.Random(1)
    now = time.time()
    for number in range(count):
        one_off = draw.random() < 0.2
        talk = count + number if one_off else number // 40 + draw.randrange(20)
        tokens = Tokens(draw.randrange(500), draw.randrange(150_000), draw.randrange(5000), 0, draw.randrange(2000))
        cost = (tokens.input * 3 + tokens.cache_read * 0.3 + tokens.cache_write * 3.75 + tokens.output * 15) / 1e6
        miss = Miss(draw.choice(get_args(Cause)), "message 12", 5000, draw.random()) if draw.random() < 0.1 else None
        yield Record(
            id=f"{number:024x}",
            request_id=f"kedge-{number:024x}",
            at=now - 28 * 86400 * (1 - number / count),
            tenant=f"team-{talk % tenants}",
            conversation=f"{talk:016x}",
            dialect="messages",
            shape="no-tools" if one_off else "with-tools",
            tool_count=0 if one_off else 20,
            model=f"model-{draw.randrange(10**6) if one_off else talk % 12}",
            provider=f"provider-{talk % 5}",
            target_model=f"target-{talk % 12}",
            outcome="ok",
            status=200,
            tokens=tokens,
            cost_usd=cost,
            baseline_usd=cost * 1.2,
            miss=miss,
        )


def summarise(url, group):
    start = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{url}/v1/usage/summary?period=30d&group_by={group}"
    ) as response:
        body = response.read()
    return (time.perf_counter() - start) * 1000, json.loads(body)["rows"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=10)
    records = list(made_up(RECORDS, parser.parse_args().tenants))
    read_tokens = sum(record.tokens.cache_read for record in records)
    with Fleet(edges=0, workers=0, aggregators=0) as fleet, redis.Redis.from_url(fleet.redis_url) as client:
        with client.pipeline(transaction=False) as pipeline:
            for record in records:
                pipeline.xadd(keys.USAGE, {STREAM_FIELD: msgspec.msgpack.encode(record)})
            pipeline.execute()
        start = time.perf_counter()
        aggregator = fleet.spawn("aggregator", wait=False)
        wait_for(lambda: not client.xlen(keys.USAGE), seconds=300)
        seconds = time.perf_counter() - start
        passed = seconds < ROLLUP_SECONDS
        print(f"{RECORDS:,} records rolled up in {seconds:.1f} s, the aggregator's start included")
        ids = client.memory_usage(keys.COUNTED, samples=0)
        rollups = sum(client.memory_usage(key, samples=0) or 0 for key in client.scan_iter(f"{keys.ROLLUPS}*", 1000))
        print(f"Redis holds {(rollups - ids) / 1e6:.1f} MB of rollups and {ids / 1e6:.1f} MB of recent record ids")
        print(f"{'30 days by':<14}{'median ms':>10}{'slowest of 20':>15}")
        for group in layout.GROUPS:
            times, answers = zip(*(summarise(aggregator.url, group) for _ in range(20)), strict=True)
            totals = [sum(row[column] for row in answers[-1]) for column in ("requests", "cache_read_tokens")]
            right = totals == [RECORDS, read_tokens]
            passed &= right and statistics.median(times) < SUMMARY_MS
            print(f"{group:<14}{statistics.median(times):>10.1f}{max(times):>15.1f}{'' if right else '  WRONG TOTAL'}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
