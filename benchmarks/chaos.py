"""Agents converse while processes are killed, Redis fails over and the provider fails: `python -m benchmarks.chaos`.

The seed fixes the conversations, the provider's faults and the order of the kills, but not their exact moments.
The provider is simulated. It exits with 1 on any violation.
"""

import argparse
import asyncio
import itertools
import json
import random
import sys
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

from benchmarks.chaos_checks import Evidence, Served, Tried, reply_text, token
from kedge.simulator import Reply, prefixes
from shared.dialects import DIALECTS
from shared.redis import keys
from shared.server.access import key_hash, new_key
from tests.fleet import REDIS_SERVER, SIMULATED, Fleet
from tests.replicated import ReplicatedRedis
from tests.trust.client import Client, after_tool, question, until, with_tool


class Size(NamedTuple):
    calls: int  # At least: the agents go on until the last fault is over.
    kills: int
    failovers: int

    def __str__(self):
        return f"calls: {self.calls}, kills: {self.kills}, failovers: {self.failovers}"


FULL = Size(20_000, 200, 10)
SHORT = Size(600, 5, 1)
ROUND = ("worker", "worker", "edge", "aggregator", "redis")
FAILOVERS = ("crash", "handover")
LOST_CALLS = 30  # Are answered between the end of replication and a failover.
OVERLAP_SECONDS = 3
RESEND_SECONDS = 2  # What Redis lost or could not take is only in a worker's memory until it has been sent again.
PAGE = 1000
AGENTS = 12
HANG_SECONDS = 60  # Past every limit that a call can wait out.
KEYS = {"red": new_key(), "blue": new_key()}
CONFIG = f"""{SIMULATED}
[compression]
level = "dedupe"

[limits]
provider_silence_seconds = 2
keep_alive_seconds = 0.5
queue_wait_seconds = 10
""" + "".join(f'[tenants.{name}]\nkeys = ["{key_hash(key)}"]\n' for name, key in KEYS.items())
FAULTS = {  # Each one's weight, and what it makes of a reply.
    "none": (920, {}),
    "429": (30, {"status": 429, "headers": {"retry-after-ms": "50"}}),
    "cut": (25, {"cut_after": 4}),
    "cut at once": (5, {"cut_after": 0}),
    "error event": (10, {"error_after": 4}),
    "slow": (6, {"pause": 1.2}),
    "stall": (4, {"pause": 3600}),
}


def tool_result(chance):
    if chance.random() < 0.5:
        rows = [{"id": chance.randrange(10**6), "state": chance.choice(["ready", "busy"])} for _ in range(25)]
        return json.dumps(rows, indent=2)
    start = chance.randrange(30)  # Overlapping spans, so that later results repeat earlier ones.
    return "\n".join(f"the check of module number {n} passed with no warnings" for n in range(start, start + 30))


class Run:
    def __init__(self, fleet, redis, client, seed, size):
        self.fleet = fleet
        self.redis = redis
        self.client = client
        self.seed = seed
        self.calls = size.calls
        self.harms = harms_for(seed, size.kills, size.failovers)
        self.evidence = Evidence()
        self.done = Counter()
        self.recoveries = []
        self.answered = 0
        self._conversations = itertools.count()
        self._arrivals = Counter()
        self._failover = 0  # The number of the one under way.

    def respond(self, call):
        name = call.body["metadata"]["user_id"]
        self._arrivals[name] += 1
        chance = random.Random(f"{self.seed} {name} {self._arrivals[name]}")
        [fault] = chance.choices(list(FAULTS), [weight for weight, _ in FAULTS.values()])
        digests = prefixes(call.dialect, call.body)
        self.evidence.served.append(Served(name, call.body["model"], digests, fault, call, self._failover))
        return Reply(reply_text(name), **{"pause": chance.random() / 20} | FAULTS[fault][1])

    async def agent(self):
        while self.answered < self.calls or self.done.total() < len(self.harms):
            await self._converse(next(self._conversations))

    async def _converse(self, number):
        chance = random.Random(f"{self.seed} {number}")
        dialect = list(DIALECTS)[number % len(DIALECTS)]
        opening = f"Task {number}. " + "Read the reports and say what is wrong. " * 120
        body = question(dialect, opening, model=f"agent-{number}", **with_tool(dialect))
        for turn in range(chance.randint(6, 18)):
            body = after_tool(dialect, body, f"call_{number}_{turn}", tool_result(chance))
            await self._insist(dialect, body, number, turn)

    async def _insist(self, dialect, body, number, turn):
        """Send a call until it is answered, as an agent does."""
        deadline = time.monotonic() + 2 * HANG_SECONDS
        for attempt in itertools.count():
            name = token(number, turn, attempt)
            chance = random.Random(f"{self.seed} {name}")
            sent = body | {"stream": chance.random() < 0.8, "metadata": {"user_id": name}}
            # With the level changing, only the ledger can say how an older result was sent.
            level = chance.choice(["off", "safe", "dedupe", "dedupe"])
            headers = {"x-kedge-compression": level, "x-kedge-session": name.strip()}
            url = chance.choice(self.fleet.edges).url
            key = list(KEYS.values())[number % 2]
            began = time.monotonic()
            calling = self.client.call(dialect, sent, url=url, key=key, headers=headers)
            try:
                result = await asyncio.wait_for(calling, HANG_SECONDS)
            except TimeoutError:
                result = None
            self.evidence.tried.append(Tried(name, result, time.monotonic() - began))
            if result and result.normal:
                self.answered += 1
                self.evidence.unedited.setdefault(name, prefixes(dialect, sent)[-1])
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"the fleet did not answer {name}")
            await asyncio.sleep(min(0.5, 0.02 * 2 ** min(attempt, 5)))

    async def wreck(self):
        for number, harm in enumerate(self.harms, 1):
            await self._until_answered(self.calls * number / (len(self.harms) + 1))
            chance = random.Random(f"{self.seed} harm {number}")
            began = time.monotonic()
            await (self._fail_over(harm) if harm in FAILOVERS else asyncio.to_thread(self._kill, harm, chance))
            await asyncio.to_thread(self._wait_until_ready)
            self.recoveries.append(time.monotonic() - began)
            self.done[harm] += 1
            if harm == "redis" or harm in FAILOVERS:
                await asyncio.sleep(RESEND_SECONDS)
            self._failover = 0

    async def _until_answered(self, calls):
        await until(lambda: self.answered >= calls, 600)

    def _kill(self, role, chance):
        if role == "redis":
            self.redis.restart(chance.random() / 2)
            return
        member = chance.choice(self.fleet.of(role))
        self.fleet.kill(member)
        time.sleep(chance.random() / 2)
        self.fleet.restart(member)

    async def _fail_over(self, how):
        """Either way, Redis loses writes that it had accepted."""
        self._failover = 1 + sum(self.done[each] for each in FAILOVERS)
        await asyncio.to_thread(self.redis.cut_replication)
        await self._until_answered(self.answered + LOST_CALLS)
        await asyncio.to_thread(self.redis.crash if how == "crash" else partial(self.redis.hand_over, OVERLAP_SECONDS))

    def _wait_until_ready(self):
        for member in self.fleet.members:  # This raises if one has died unasked, or does not become ready.
            self.fleet.wait(member)

    async def read_usage(self):
        async def get(query, key):
            return (await self.client.get(f"/v1/usage/{query}&period=7d", key=key)).payloads[0]

        def is_settled():
            """Every estimate has been replaced or reaped, and every record has reached the database."""
            state = self.redis.primary.client.pipeline().hlen(keys.ATTEMPTS).xlen(keys.USAGE).xlen(keys.UNSTORED)
            return not any(state.execute())

        await asyncio.sleep(RESEND_SECONDS)
        await until(is_settled, 60)
        for key in KEYS.values():
            self.evidence.summed += (await get("summary?group_by=shape", key))["total"]["requests"]
            for offset in itertools.count(0, PAGE):
                if not (rows := (await get(f"calls?limit={PAGE}&offset={offset}", key))["rows"]):
                    break
                self.evidence.counted += rows


def harms_for(seed, kills, failovers):
    """The kills in shuffled rounds, with the failovers spread evenly among them."""
    chance = random.Random(seed)
    harms = [role for _ in range(kills) for role in chance.sample(ROUND, len(ROUND))][:kills]
    for number in reversed(range(failovers)):
        harms.insert(kills * (number + 1) // (failovers + 1), FAILOVERS[number % len(FAILOVERS)])
    return harms


async def chaos(redis, seed, size):
    fleet = Fleet(CONFIG, edges=2, workers=2, redis_url=redis.url)
    fleet.env["KEDGE_DATABASE_URL"] = f"sqlite:///{fleet.folder}/usage.sqlite"
    async with fleet, fleet.provider() as provider, Client(fleet.url) as client:
        run = Run(fleet, redis, client, seed, size)
        provider.respond = run.respond
        provider.record = False
        try:
            async with asyncio.TaskGroup() as tasks:
                for job in (run.wreck(), *(run.agent() for _ in range(AGENTS))):
                    tasks.create_task(job)
            await run.read_usage()
        except* (TimeoutError, RuntimeError) as faults:
            run.evidence.stuck += map(str, faults.exceptions)
        run.evidence.rejections = provider.rejections
        run.evidence.logs = fleet.logs()
        return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help=f"{SHORT}, in place of {FULL}")
    for name in Size._fields:
        parser.add_argument(f"--{name}", type=int, help="another number of these")
    options = parser.parse_args()
    given = {name: value for name in Size._fields if (value := getattr(options, name)) is not None}
    began = time.monotonic()
    if not REDIS_SERVER:
        sys.exit("The chaos run needs redis-server on PATH.")
    with ReplicatedRedis() as redis:
        run = asyncio.run(chaos(redis, options.seed, (SHORT if options.short else FULL)._replace(**given)))
    figures = {"seed": options.seed, "seconds": round(time.monotonic() - began)}
    figures["kills"] = {role: run.done[role] for role in ROUND}
    figures["failovers"] = {how: run.done[how] for how in FAILOVERS}
    figures["longest from a fault to all ready, s"] = round(max(run.recoveries, default=0), 1)
    for name, value in (figures | run.evidence.figures()).items():
        print(f"{name}: {value}")
    violations = run.evidence.violations()
    for check, found in violations.items():
        print(f"FAILED {check}: {len(found)}, such as {found[:3]}" if found else f"held   {check}")
    sys.exit(any(violations.values()))


if __name__ == "__main__":
    main()
