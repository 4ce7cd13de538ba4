"""A provider's prompt cache, and the bill for each request. The caller supplies the time."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from kedge.simulator import forms, prompt, rules
from kedge.simulator.prompt import Block
from kedge.simulator.thinking import Signer
from shared import wire
from shared.wire import Json

LOOKBACK = 20
_UNKNOWN_FIELDS = {
    "markers": ("prompt_cache_breakpoint",),
    "automatic": prompt.MARKS,
    "explicit": ("cache_control",),
    "none": (),
}
_OPENAI_SETTINGS = (
    *("parallel_tool_calls", "response_format", "text", "verbosity"),
    *("reasoning", "reasoning_effort", "service_tier", "prompt_cache_key"),
)

Key = tuple[bytes, bytes]  # The model, account and settings; the prefix.


@dataclass(frozen=True)
class Bill:
    """Input tokens. The two writes are those at the short and the long lifetime, whatever these are."""

    fresh: int = 0
    read: int = 0
    write_5m: int = 0
    write_1h: int = 0

    @property
    def written(self) -> int:
        return self.write_5m + self.write_1h

    @property
    def total(self) -> int:
        return self.fresh + self.read + self.written


class Entry(NamedTuple):
    expires: float
    lifetime: float


class Admission(NamedTuple):
    """An accepted request, which has not yet changed the cache."""

    bill: Bill
    entries: dict[Key, Entry]
    dropped: list[str]  # Paths of the thinking blocks that `drop_block` removed.
    signer: Signer


class Plan(NamedTuple):
    searches: list[list[int]]  # Each finds the furthest of its blocks that ends a cached prefix.
    writes: dict[int, bool]  # By block: whether for the long lifetime.


@dataclass
class Model:
    """`markers` caches as Anthropic does, `explicit` as GPT-5.6 and later, and `automatic` at every message's end."""

    caching: Literal["markers", "automatic", "explicit", "none"] = "markers"
    minimum: int = 1024
    lifetimes: tuple[float, float] = (300, 3600)  # Under `explicit`, what "30m" and "12h" stand for.
    binds_thinking: bool = False
    checks_history: bool = True  # Off for recordings, whose signatures are real and whose calls may lack results.
    is_strict: bool = False  # Refuse what is foreign to the dialect.
    _cache: dict[Key, Entry] = field(default_factory=dict, init=False, repr=False)

    def serve(self, dialect: str, body: Json, now: float, account: str = "") -> Bill:
        admission = self.admit(dialect, body, now, account)
        self.commit(admission)
        return admission.bill

    def sign(self, body: Json, thinking: str) -> str:
        """The signature of this thinking in the reply to a Messages request."""
        return self.admit("messages", body, 0).signer.sign(thinking)

    def commit(self, admission: Admission) -> None:
        """Make a request's writes readable, and renew what it read."""
        for key, entry in admission.entries.items():
            self._cache[key] = max(entry, self._cache.get(key, entry))

    def admit(self, dialect: str, body: Json, now: float, account: str = "") -> Admission:
        signer = Signer(self.caching)
        try:
            blocks, dropped = self._accept(dialect, body, signer)
            plan = self._plan(dialect, body, blocks)
            scopes = self._scopes(body, account)
            texts = [block.text() for block in blocks]
        except (AttributeError, KeyError, TypeError) as error:
            raise rules.Rejected(f"The request is malformed: {error!r}") from error
        keys = [(scopes[block.level], prefix) for block, prefix in zip(blocks, prompt.chain(texts), strict=True)]
        bill, entries = self._price(plan, keys, list(accumulate(map(prompt.count_tokens, texts))), now)
        return Admission(bill, entries, dropped, signer)

    def _accept(self, dialect: str, body: Json, signer: Signer) -> tuple[list[Block], list[str]]:
        for name in ("model", "input" if dialect == "responses" else "messages"):
            if not body.get(name):
                raise rules.Rejected(f"{name}: Field required")
        for name in _UNKNOWN_FIELDS[self.caching]:
            if rules.mentions(body, name):
                raise rules.Rejected(f"{name}: Extra inputs are not permitted")
        if self.is_strict:
            forms.check(dialect, body)
        blocks = prompt.read(dialect, body)
        if self.caching == "markers":
            rules.check_markers(body, blocks)
        if self.checks_history and not any(map(body.get, ("previous_response_id", "conversation", "thread"))):
            rules.check_pairs(dialect, blocks)
        anthropic = self.caching == "markers" and dialect == "messages"
        blocks = prompt.visible(blocks, drop_attribution=anthropic)
        if anthropic:
            rules.check_prewarm(body)
        if not (anthropic and self.checks_history):
            return blocks, []
        rules.check_tool_ids(blocks)
        dropped = [block.where for block in signer.follow(body, blocks, self.binds_thinking)]
        return [block for block in blocks if block.where not in dropped], dropped

    def _plan(self, dialect: str, body: Json, blocks: list[Block]) -> Plan:
        if self.caching == "markers":
            return _plan_markers(body, blocks)
        if self.caching == "explicit":
            return _plan_explicit(dialect, body, blocks)
        ends = [i for i, block in enumerate(blocks) if block.last and self.caching == "automatic"]
        return Plan([ends], dict.fromkeys(ends, False))

    def _scopes(self, body: Json, account: str) -> dict[str, bytes]:
        """For each level of the prompt, everything besides its content that a hit must share."""
        tools = system = messages = [account, body["model"]]
        if self.caching == "explicit":
            tools = system = messages = [*tools, *map(body.get, _OPENAI_SETTINGS)]
        elif self.caching == "markers":
            choice = body.get("tool_choice")
            thinking = body.get("thinking") or {}
            system = [*tools, body.get("speed") == "fast"]
            messages = [
                *system,
                None if choice in ("auto", {"type": "auto"}) else choice,
                *map(thinking.get, ("type", "budget_tokens")),
                (body.get("output_config") or {}).get("effort"),
                *map(body.get, ("parallel_tool_calls", "reasoning", "reasoning_effort")),
            ]
        return {"tools": wire.canonical(tools), "system": wire.canonical(system), "messages": wire.canonical(messages)}

    def _price(self, plan: Plan, keys: list[Key], ends: list[int], now: float) -> tuple[Bill, dict[Key, Entry]]:
        def warm(i: int) -> bool:
            return keys[i] in self._cache and self._cache[keys[i]].expires > now

        hits = {max(found) for search in plan.searches if (found := list(filter(warm, search)))}
        lifetimes = {i: self._cache[keys[i]].lifetime for i in hits}
        furthest = max(hits, default=-1)
        read = long_end = end = ends[furthest] if hits else 0
        for i, long in plan.writes.items():
            if ends[i] < self.minimum:
                continue
            if i > furthest:
                lifetimes[i] = self.lifetimes[long]
                end = max(end, ends[i])
                long_end = max(long_end, ends[i]) if long else long_end
            else:  # Nothing was paid for this write, so it cannot buy a longer lifetime.
                lifetimes.setdefault(i, min(self.lifetimes[long], lifetimes[furthest]))
        if self.caching == "automatic":
            end = read
        bill = Bill((ends[-1] if ends else 0) - end, read, end - long_end, long_end - read)
        return bill, {keys[i]: Entry(now + lifetime, lifetime) for i, lifetime in lifetimes.items()}


def _plan_markers(body: Json, blocks: list[Block]) -> Plan:
    marks = rules.markers(body, blocks)
    # A run of tool calls is one position, and so is a run of results.
    steps = (not ((a.calls and b.calls) or (a.answers and b.answers)) for a, b in pairwise(blocks))
    positions = list(accumulate(steps, initial=0))
    return Plan([list(range(bisect_left(positions, positions[i] - LOOKBACK + 1), i + 1)) for i in marks], marks)


def _plan_explicit(dialect: str, body: Json, blocks: list[Block]) -> Plan:
    options = body.get("prompt_cache_options") or {}
    marks = rules.breakpoints(dialect, body, blocks)
    searches = [[i] for i in marks[-80:]]
    writes = marks[-rules.MAX_MARKERS :]
    if options.get("mode") != "explicit":
        ends = [i for i, block in enumerate(blocks) if _ends_input(block, blocks[i + 1 : i + 2])]
        searches.append(ends[-LOOKBACK - 1 :])
        writes = marks[1 - rules.MAX_MARKERS :] + ends[-1:]
    return Plan(searches, dict.fromkeys(writes, options.get("ttl") == "12h"))


def _ends_input(block: Block, following: list[Block]) -> bool:
    """Whether a user message, a group of tool results or the opening instructions end here."""
    if block.level == "system":
        return not any(other.level == "system" for other in following)
    if block.role == "tool":
        return not any(other.role == "tool" for other in following)
    return block.role == "user" and block.last
