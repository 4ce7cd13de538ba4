"""What the chaos run's clients, provider and usage API saw, and the checks on it."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from kedge.simulator.server import ReceivedRequest
from tests.trust.client import Result

WHOLE = ("none", "slow")  # The faults under which the provider still gives all of its reply.
PROMPT = ("input_tokens", "cache_read_tokens", "cache_write_tokens")


def token(conversation, turn, attempt):
    """Names one HTTP call. It is as long as one of the simulator's deltas, so no event splits it."""
    return f"<{conversation:05}-{turn:02}-{attempt:04}> "


def reply_text(name):
    return name * 10


class Served(NamedTuple):
    """A request as the provider got it."""

    name: str
    model: str  # Each conversation has its own.
    prefixes: list[bytes]
    fault: str
    call: ReceivedRequest
    failover: int = 0  # The number of the one that was under way, if any was.


class Tried(NamedTuple):
    """A call as its client saw it."""

    name: str
    result: Result | None  # None if it hung.
    seconds: float


@dataclass
class Evidence:
    served: list[Served] = field(default_factory=list)
    tried: list[Tried] = field(default_factory=list)
    unedited: dict[str, bytes] = field(default_factory=dict)  # The digest of each answered call, as its client sent it.
    counted: list[dict] = field(default_factory=list)  # The usage API's row for each attempt.
    summed: int = 0  # The attempts in its summaries.
    rejections: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)
    logs: str = ""

    def violations(self):
        ended = [(name, result) for name, result, _ in self.tried if result]
        erred = {each.name for each in self.served if each.fault == "error event"}
        return {
            "no prefix was rewritten, but once after lost writes": [n for n, may in self._rewrites() if not may],
            "no call hung": [name for name, result, _ in self.tried if not result],
            "no cut reply ended normally": [name for name, got in ended if got.normal and not _is_whole(name, got)],
            "no client got another's bytes": [name for name, got in ended if _tokens_in(got) - {name}],
            "no answered call was sent again": list(self._repeats()),
            "no attempt is missing from usage": list(self._attempts_served() - self._attempts_counted()),
            "no usage was counted twice": self._overcounts(),
            "every 503 had Retry-After": [
                n for n, got in ended if got.status == 503 and "retry-after" not in got.headers
            ],
            "every 500 was the provider's": [name for name, got in ended if got.status == 500 and name not in erred],
            "the provider rejected nothing": self.rejections,
            "nothing crashed": [
                line for line in self.logs.splitlines() if '"exception"' in line or "Traceback" in line
            ],
            "the fleet recovered": self.stuck,
            "compression and metering were at work": [] if self._edited() and self.counted else ["they were not"],
        }

    def figures(self):
        served = self._attempts_served()
        counted = self._attempts_counted()
        billed_tokens = sum(each.call.bill.total for each in self.served)
        counted_tokens = sum(row[name] for row in self.counted for name in PROMPT)
        return {
            "calls answered": len(self.unedited),
            "of them, with compressed history": self._edited(),
            "how clients' calls ended": dict(Counter(_ending(result) for _, result, _ in self.tried)),
            "slowest call, s": round(max((each.seconds for each in self.tried), default=0), 1),
            "provider's faults": dict(Counter(each.fault for each in self.served)),
            "prefixes rewritten after lost writes": sum(may for _, may in self._rewrites()),
            "attempts missing from usage": f"{(served - counted).total()} of {served.total()}",
            "attempts in usage as estimates": sum(row["estimated"] for row in self.counted),
            "attempts in usage that ended before the provider had them": (counted - served).total(),
            "prompt tokens in usage": f"{counted_tokens} for {billed_tokens} billed",
        }

    def _edited(self):
        sent = {each.name: each.prefixes[-1] for each in self.served}
        return sum(sent.get(name, digest) != digest for name, digest in self.unedited.items())

    def _rewrites(self):
        """Each call that changed its prefix, and whether it may: once for each failover that its conversation met."""
        longest = {}
        met = defaultdict(set)
        rewrites = Counter()
        for each in self.served:
            if each.failover:
                met[each.model].add(each.failover)
            # A call that its client gave up on may arrive late, and is then the shorter one.
            shorter, longest[each.model] = sorted([longest.get(each.model, []), each.prefixes], key=len)
            if longest[each.model][: len(shorter)] != shorter:
                rewrites[each.model] += 1
                yield each.name, rewrites[each.model] <= len(met[each.model])

    def _repeats(self):
        answered = set()
        for each in self.served:
            if each.name in answered:
                yield each.name
            if each.fault in WHOLE:
                answered.add(each.name)

    def _attempts_served(self):
        return Counter(each.name.strip() for each in self.served)

    def _attempts_counted(self):
        return Counter(row["session"] for row in self.counted)

    def _billed(self):
        bills = [(each.name.strip(), each.call.bill) for each in self.served]
        return Counter((name, bill.fresh, bill.read, bill.written) for name, bill in bills if bill.total)

    def _reported(self):
        rows = [row for row in self.counted if any(map(row.get, PROMPT)) and not row["estimated"]]
        return Counter((row["session"], *map(row.get, PROMPT)) for row in rows)

    def _overcounts(self):
        attempts = Counter((row["request_id"], row["at"]) for row in self.counted)
        found = [*(self._reported() - self._billed()), *(attempt for attempt, times in attempts.items() if times > 1)]
        if self.summed != len(self.counted):
            found.append(f"the summaries hold {self.summed} attempts, and the lists {len(self.counted)}")
        return found


def _is_whole(name, result):
    last = {"messages": b"message_stop", "chat": b"[DONE]", "responses": b"response.completed"}[result.dialect]
    streamed = result.headers["content-type"] == "text/event-stream"
    return result.text == reply_text(name) and (last in result.body or not streamed)


def _tokens_in(result):
    return set(re.findall(r"<\d+-\d+-\d+> ", result.body.decode(errors="replace")))


def _ending(result):
    if not result or result.dropped:
        return "connection lost" if result else "hung"
    return "whole" if result.normal else "error event" if result.status == 200 else str(result.status)
