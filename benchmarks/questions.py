"""How fast a real aggregator answers 30-day questions about 5 million calls: `python -m benchmarks.questions`.

The calls are made up: 200 people, each in three of 40 repositories. One day's go through Kedge's own writer, and SQL
copies them to the other 29 days as other sessions and conversations. It exits with 1 if a total is wrong or a summary
by one of `PAIRS` takes a second. The other questions are timed too.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
from sqlalchemy import func, insert, select

from shared.config.usage import Usage
from shared.usage.record import Miss, Record, Tokens
from shared.usage.sql import engine, keeper, schema, write
from tests.fleet import Fleet

DAYS = 30
PEOPLE = 200
SUMMARY_SECONDS = 1
RUNS = 3
PAIRS = ("tag:user,model", "tag:user,tag:repo", "key,cause", "day,model", "tenant,provider", "session,tag:user")
# These read two or three times as many rows.
FINE_PAIRS = ("hour,model", "session,hour", "conversation,model", "hour,tag:user", "conversation,tag:user")
QUESTIONS = (
    *(f"summary?group_by={pair}" for pair in (*PAIRS, *FINE_PAIRS)),
    "summary?group_by=session,model&tag:repo=repo-7",
    "calls?tag:user=user-7",
    "misses?tag:repo=repo-7",
    "advice?limit=20",
)


def session(draw, name, start):
    """An agent's conversation of 10 to 150 calls on one model, and a one-off call to a small model for every 20."""
    person = draw.randrange(PEOPLE)
    model = f"model-{(person + draw.randrange(2)) % 6}"
    tags = {"user": f"user-{person}", "repo": f"repo-{(person + draw.randrange(3)) % 40}"}
    for number in range(draw.randint(10, 150)):
        is_one_off = draw.random() < 0.05
        tokens = Tokens(draw.randrange(500), draw.randrange(150_000), draw.randrange(5000), 0, draw.randrange(2000))
        cost = (tokens.input * 3 + tokens.cache_read * 0.3 + tokens.cache_write * 3.75 + tokens.output * 15) / 1e6
        cause = draw.choice(("expired", "expired", "tools-changed", "system-changed", "history-edited"))
        miss = Miss(cause, "block 1", 5000, draw.random()) if draw.random() < 0.03 else None
        yield Record(
            id=f"{draw.getrandbits(96):024x}",
            request_id=f"kedge-{draw.getrandbits(96):024x}",
            at=start + 20 * number,
            tenant=f"team-{person % 10}",
            conversation=f"{draw.getrandbits(56):014x}" if is_one_off else name[:14],
            dialect="messages",
            shape="no-tools" if is_one_off else "with-tools",
            tool_count=0 if is_one_off else 20,
            model="small" if is_one_off else model,
            provider=f"provider-{person % 3}",
            target_model=model,
            outcome="ok",
            status=200,
            tokens=tokens,
            cost_usd=cost,
            baseline_usd=cost * 1.2,
            miss=Miss("first-call", "", 0, 0) if is_one_off or not number else miss,
            keep_warm_usd=draw.random() / 100,
            key=f"key_{person:012x}",
            session=name,
            tags=tags,
        )


def one_day(count, midnight):
    draw = random.Random(1)
    records = []
    while len(records) < count:
        records += session(draw, f"{draw.getrandbits(128):032x}", midnight.timestamp() + draw.uniform(8, 20) * 3600)
    return sorted(records[:count], key=lambda record: record.at)


def copy_day(connection, table, first, later):
    day = str(first + timedelta(later))
    changed = {"day": day}
    if "hour" in table.c:
        changed["hour"] = func.replace(table.c.hour, str(first), day)
    if "at" in table.c:
        changed["at"] = table.c.at + later * 86400
    changed |= {name: table.c[name] + f"{later:02}" for name in ("session", "conversation") if name in table.c}
    columns = [func.coalesce(changed[column.name], None) if column.name in changed else column for column in table.c]
    connection.execute(insert(table).from_select(table.c.keys(), select(*columns).where(table.c.day == str(first))))


def fill(url, per_day):
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(DAYS - 1)
    records = one_day(per_day, midnight)
    database = engine.open_engine(url)
    with database.begin() as connection:
        engine.migrate(connection)
    start = time.process_time()
    for at in range(0, per_day, keeper.BATCH):
        with database.begin() as connection:
            write.add(connection, records[at : at + keeper.BATCH], Usage())
    print(f"The writer stored {per_day / (time.process_time() - start):,.0f} calls for each second of its CPU time")
    for later in range(1, DAYS):
        for table in (schema.calls, schema.savings, *schema.GRAINS):
            with database.begin() as connection:
                copy_day(connection, table, midnight.date(), later)
    database.dispose()
    return f"{midnight.date()}..{midnight.date() + timedelta(DAYS - 1)}"


def ask(aggregator, path):
    """Seconds by the clock, seconds of the aggregator's CPU, and the answer."""
    process = psutil.Process(aggregator.pid)
    cpu = sum(process.cpu_times()[:2])
    start = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(aggregator.url + path) as response:
        answer = json.load(response)
    return time.perf_counter() - start, sum(process.cpu_times()[:2]) - cpu, answer


def measure(url, period, calls):
    passed = True
    print(f"{'median of ' + str(RUNS):<50}{'seconds':>8}{'CPU':>8}{'rows':>8}")
    with Fleet(edges=0, workers=0, env={"KEDGE_DATABASE_URL": url}) as fleet:
        for question in QUESTIONS:
            path = f"/v1/usage/{question}&period={period}"
            times, cpu, answers = zip(*(ask(fleet.aggregators[0], path) for _ in range(RUNS)), strict=True)
            is_whole = question.startswith("summary") and not answers[0]["filters"]
            right = not is_whole or sum(row["requests"] for row in answers[0]["rows"]) == calls
            passed &= right and (answers[0].get("group_by") not in PAIRS or statistics.median(times) < SUMMARY_SECONDS)
            figures = f"{statistics.median(times):>8.2f}{statistics.median(cpu):>8.2f}{len(answers[0]['rows']):>8}"
            print(f"{question:<50}{figures}{'' if right else '  WRONG'}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=5_000_000)
    parser.add_argument("--database", help="The URL of an empty database. By default, SQLite in a temporary folder.")
    given = parser.parse_args()
    per_day = -(-given.calls // DAYS)
    with tempfile.TemporaryDirectory() as folder:
        url = given.database or f"sqlite:///{folder}/usage.sqlite"
        period = fill(url, per_day)
        if size := sum(path.stat().st_size for path in Path(folder).iterdir()):
            print(f"{per_day * DAYS:,} calls take {size / 1e6:,.0f} MB")
        return 0 if measure(url, period, per_day * DAYS) else 1


if __name__ == "__main__":
    sys.exit(main())
