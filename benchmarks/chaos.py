"""Agents converse while the fleet's processes are killed and the provider fails: `python -m benchmarks.chaos`.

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

from benchmarks.chaos_checks import Evidence, Served, Tried, reply_text, token
from kedge.simulator import Reply, prefixes
from shared.server.access import key_hash, new_key
from tests.fleet import REDIS_SERVER, SIMULATED, Fleet
from tests.trust.client import DIALECTS, Client, after_tool, question, until, with_tool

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

[usage]
rows_per_day = 5000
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
    def __init__(self, fleet, client, seed, calls, kills):
        self.fleet = fleet
        self.client = client
        self.seed = seed
        self.calls = calls
        self.kills = kills
        self.evidence = Evidence()
        self.killed = Counter()
        self.recoveries = []
        self.answered = 0
        self._conversations = itertools.count()
        self._arrivals = Counter()

    def respond(self, call):
        name = call.body["metadata"]["user_id"]
        self._arrivals[name] += 1
        chance = random.Random(f"{self.seed} {name} {self._arrivals[name]}")
        [fault] = chance.choices(list(FAULTS), [weight for weight, _ in FAULTS.values()])
        self.evidence.served.append(Served(name, call.body["model"], prefixes(call.dialect, call.body), fault, call))
        return Reply(reply_text(name), **{"pause": chance.random() / 20} | FAULTS[fault][1])

    async def agent(self):
        while self.answered < self.calls or self.killed.total() < self.kills:
            await self._converse(next(self._conversations))

    async def _converse(self, number):
        chance = random.Random(f"{self.seed} {number}")
        dialect = DIALECTS[number % 3]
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
            headers = {"x-kedge-compression": chance.choice(["off", "safe", "dedupe", "dedupe"])}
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

    async def killer(self):
        chance = random.Random(self.seed)
        roles = []
        for number in range(self.kills):
            roles = roles or chance.sample(["worker", "worker", "edge", "aggregator", "redis"], 5)
            await until(lambda due=self.calls * (number + 1) / (self.kills + 1): self.answered >= due, 600)
            member = chance.choice(self.fleet.of(roles.pop()))
            began = time.monotonic()
            self.fleet.kill(member)
            await asyncio.sleep(chance.random() / 2)
            await asyncio.to_thread(self.fleet.restart, member)
            for other in self.fleet.members:  # This raises if one has died unasked, or does not become ready.
                await asyncio.to_thread(self.fleet.wait, other)
            self.recoveries.append(time.monotonic() - began)
            self.killed[member.role] += 1

    async def read_usage(self):
        async def get(query, key):
            return (await self.client.get(f"/v1/usage/{query}&period=7d", key=key)).payloads[0]

        async def totals():
            return [(await get("summary?group_by=shape", key))["total"] for key in KEYS.values()]

        async def is_settled():
            before = await totals()
            await asyncio.sleep(1.5)  # Workers offer their unsent records once a second.
            return before == await totals() and before

        for total in await until(is_settled, 60):
            self.evidence.summed += total["requests"]
        for key in KEYS.values():
            for row in (await get("summary?group_by=conversation&limit=1000", key))["rows"]:
                self.evidence.counted += (await get(f"calls?conversation={row['key']}", key))["rows"]


async def chaos(seed, calls, kills):
    async with Fleet(CONFIG, edges=2, workers=2) as fleet, fleet.provider() as provider, Client(fleet.url) as client:
        run = Run(fleet, client, seed, calls, kills)
        provider.respond = run.respond
        provider.record = False
        try:
            async with asyncio.TaskGroup() as tasks:
                for job in (run.killer(), *(run.agent() for _ in range(AGENTS))):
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
    parser.add_argument("--short", action="store_true", help="600 calls and 5 kills, in place of 5,000 and 50")
    options = parser.parse_args()
    began = time.monotonic()
    if not REDIS_SERVER:
        sys.exit("The chaos run needs redis-server on PATH.")
    run = asyncio.run(chaos(options.seed, *((600, 5) if options.short else (5000, 50))))
    figures = {"seed": options.seed, "seconds": round(time.monotonic() - began), "kills": dict(run.killed)}
    figures["longest from a kill to all ready, s"] = round(max(run.recoveries, default=0), 1)
    for name, value in (figures | run.evidence.figures()).items():
        print(f"{name}: {value}")
    violations = run.evidence.violations()
    for check, found in violations.items():
        print(f"FAILED {check}: {len(found)}, such as {found[:3]}" if found else f"held   {check}")
    sys.exit(any(violations.values()))


if __name__ == "__main__":
    main()
