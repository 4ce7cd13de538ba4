"""The bill for generated coding sessions, direct and through Kedge: `python -m benchmarks.bill`.

The calls go through a worker's own pipeline to a simulated Claude, in virtual time. The sessions come from a seed, so
every run gives the same figures.
"""

import argparse
import asyncio
import logging
import os
import random
from datetime import UTC, datetime
from functools import partial

import structlog

from kedge.replay.bills import metered, total
from kedge.replay.player import play
from kedge.replay.recorded import Notes, Place, Recorded
from kedge.replay.trials import Mix
from shared.config.settings import Config

MODEL = "claude-sonnet-4-6"
PRICES = {"input": 3, "cache_read": 0.15, "cache_write": 3.75, "cache_write_1h": 6, "output": 15}
START = datetime(2026, 1, 5, tzinfo=UTC).timestamp()
CALLS = 80  # In a session.
FILES = 40  # In a session's project.
HEAD_LINES = 1000
ANSWERS = 0.12  # The share of replies that call no tool, and so wait for a person.
# Seconds, and how many of 100 waits are about so long.
AFTER_TOOL_CALL = {5: 80, 60: 17, 420: 2, 1500: 1}
AFTER_ANSWER = {40: 30, 150: 29, 420: 12, 850: 10, 1500: 6, 2500: 7, 5000: 6}
CLIENTS = {"no markers": None, "marks for 5m": "5m", "marks for 1h": "1h"}
CONFIGS = {"default": Mix("safe", keep_warm=False), "thrifty": Mix("dedupe", keep_warm=True)}
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("Read", "Edit")]
NAMES = ["order", "price", "stock", "user", "cart", "item", "total", "limit", "queue", "report", "rate", "region"]


def code(chance, lines):
    def line():
        result, function, first, second = ("_".join(chance.sample(NAMES, 2)) for _ in range(4))
        return f"    {result} = {function}({first}, {second}, {chance.randrange(1000)})"

    return [line() for _ in range(lines)]


def tool_step(chance, files):
    """A read of one of the files, or an edit of it: the tool's name, its input and its result."""
    path = chance.choice(sorted(files))
    lines = files[path]
    if chance.random() < 0.5:
        return "Read", {"file_path": path}, "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, 1))
    at = chance.randrange(len(lines) - 10)
    old = "\n".join(lines[at : at + 10])
    lines[at : at + 10] = code(chance, 10)
    edit = {"file_path": path, "old_string": old, "new_string": "\n".join(lines[at : at + 10])}
    return "Edit", edit, f"{path} was changed."


def session(chance, name):
    """For each call: the seconds since the one before, its messages, and the reply's blocks."""
    files = {f"{name}/part_{number}.py": code(chance, chance.randrange(30, 160)) for number in range(FILES)}
    messages = [{"role": "user", "content": [{"type": "text", "text": f"Tidy up {name}."}]}]
    wait = 0
    for number in range(CALLS):
        reply = [{"type": "text", "text": "\n".join(code(chance, 12))}]
        if chance.random() < ANSWERS:
            following = {"type": "text", "text": f"Go on with step {number}."}
            waits = AFTER_ANSWER
        else:
            tool, arguments, result = tool_step(chance, files)
            reply.append({"type": "tool_use", "id": f"toolu_{name}_{number}", "name": tool, "input": arguments})
            following = {"type": "tool_result", "tool_use_id": reply[-1]["id"], "content": result}
            waits = AFTER_TOOL_CALL
        yield wait, messages, reply
        messages = [*messages, {"role": "assistant", "content": reply}, {"role": "user", "content": [following]}]
        wait = chance.choices(list(waits), list(waits.values()))[0] * chance.uniform(0.75, 1.3)


def body(system, messages, ttl):
    """A client that marks does so on its system prompt and its newest block."""
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    newest = {"role": "user", "content": [messages[-1]["content"][0] | marker]}
    return {
        "model": MODEL,
        "max_tokens": 4096,
        "tools": TOOLS,
        "system": [{"type": "text", "text": system} | marker],
        "messages": [*messages[:-1], newest],
    }


def calls(options, ttl):
    """One developer's sessions, a day apart."""
    chance = random.Random(options.seed)
    system = "\n".join(code(chance, HEAD_LINES))
    for day in range(options.sessions):
        name = f"project_{day}"
        at = START + day * 86400
        for number, (wait, messages, reply) in enumerate(session(chance, name)):
            at += wait
            request = partial(body, system, messages, ttl)
            yield Recorded(Place(name, number), at, "messages", request, len(str(reply)) // 4, len(reply) > 1)


async def bills(options, ttl):
    """Direct, and then under each config."""
    priced = Config.model_validate({"prices": {MODEL: PRICES}})
    through = []
    for mix in CONFIGS.values():
        notes = Notes()
        played = await play(mix.applied_to(priced), calls(options, ttl), START, notes)
        assert not notes.skipped, notes.skipped
        through.append(metered(record for each in played for record in each.records))
    return total(each.direct for each in played), *through


def input_cost(bill):
    return bill.cost - bill.tokens.output * PRICES["output"] / 1e6


async def main(options):
    print(f"{options.sessions * CALLS} calls. Through Kedge, as a share of direct: input alone / with output.")
    print(f"{'Client':<14}{'Direct':>9}", *(f"{name:>15}" for name in CONFIGS))
    for client, ttl in CLIENTS.items():
        direct, *through = await bills(options, ttl)
        shares = [f"{input_cost(bill) / input_cost(direct):.3f} / {bill.cost / direct.cost:.3f}" for bill in through]
        print(f"{client:<14}{f'${direct.cost:.2f}':>9}", *(f"{share:>15}" for share in shares), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1)
    os.environ["no_proxy"] = "*"  # A proxy would be sent the calls to the simulator.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    asyncio.run(main(parser.parse_args()))
