"""A request's shape, and its history as a hash chain over its blocks."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from xxhash import xxh3_128_digest as digest

from shared import wire
from shared.dialects import HISTORY_FIELDS, Refusal
from shared.request import TURNS, Part, Request
from shared.usage.record import Shape
from workers.pipeline.blocks import SYSTEM_ROLES, Block, Turn, read_input, read_system, read_tools, read_turn

SYSTEM_FIELDS = {"messages": "system", "responses": "instructions"}
PARTIAL_FIELDS = ("previous_response_id", "conversation", "thread")  # The provider holds the rest of the history.
_ABSENT = Part(None)


def check(request: Request) -> None:
    """Refuse a request whose top level Kedge cannot work with. The rest is for the provider to judge."""
    name, model = HISTORY_FIELDS[request.dialect], request.get("model")
    if not isinstance(model, str) or not model.isprintable() or not 0 < len(model) <= 256:
        raise Refusal(400, "model: a model's name is required, of at most 256 characters.")
    if not isinstance(request.get("stream"), bool | None):
        raise Refusal(400, "stream: must be true or false.")
    for limit in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
        if type(request.get(limit)) not in (int, type(None)):
            raise Refusal(400, f"{limit}: must be a whole number.")
    loose = request.dialect == "responses" and isinstance(request.get(name), str | None)
    if not loose and not (request.fields.get(name) is TURNS and (request.turns or request.dialect == "responses")):
        raise Refusal(400, f"{name}: a list of at least one message is required.")


class History:
    """Raises `Refusal`, naming the place, for a turn, tool list or system prompt of the wrong type."""

    def __init__(self, request: Request) -> None:
        self.request, dialect = request, request.dialect
        self.system_field = SYSTEM_FIELDS.get(dialect, "")
        self.turns: list[Turn] = []
        try:
            system = request.fields.get(self.system_field, _ABSENT).derive(read_system)
        except Refusal as fault:
            raise Refusal(400, f"{self.system_field}: {fault.message}") from None
        try:
            for turn in request.turns:
                self.turns.append(turn.derive(read_turn, dialect))
        except Refusal as fault:
            raise Refusal(400, f"{HISTORY_FIELDS[dialect]}.{len(self.turns)}: {fault.message}") from None
        if dialect == "responses" and request.get("input"):
            self.turns.append(request.fields["input"].derive(read_input))
        declared = request.fields.get("tools", _ABSENT).derive(read_tools)
        self.tools = [*declared, *(tool for turn in self.turns if turn.tools for tool in turn.tools)]
        self.blocks: list[Block] = [*system.blocks, *[block for turn in self.turns for block in turn.blocks]]
        self.starts = list(accumulate([len(turn.blocks) for turn in self.turns], initial=len(system.blocks)))
        opening = next((n for n, turn in enumerate(self.turns) if turn.role not in SYSTEM_ROLES), len(self.turns))
        self.head = self.starts[opening]  # How many blocks the system prompt has.

    @property
    def shape(self) -> Shape:
        return "with-tools" if self.tools or self.request.get("functions") else "no-tools"

    @property
    def is_partial(self) -> bool:
        thread = self.request.get("thread")
        continues = isinstance(thread, dict) and thread.get("type") == "continue"
        return continues or bool(self.request.get("previous_response_id") or self.request.get("conversation"))

    @cached_property
    def chain(self) -> list[bytes]:
        """For each block, the digest of the history up to and including it."""
        link = wire.canonical(
            [self.request.dialect, *((self.is_partial and map(self.request.get, PARTIAL_FIELDS)) or ())]
        )
        return [link := digest(link + block.digest) for block in self.blocks] or [digest(link)]

    @cached_property
    def sizes(self) -> list[int]:
        """Estimated tokens of the tools, and then of the prompt up to the end of each block."""
        return list(accumulate([block.tokens for block in self.blocks], initial=sum(t.tokens for t in self.tools)))

    @property
    def tokens(self) -> int:
        return self.sizes[-1]

    @cached_property
    def toolset(self) -> bytes:
        return digest(b"".join([tool.digest for tool in self.tools if tool.positions])) if self.tools else b""

    @cached_property
    def answered(self) -> int:
        """How many blocks lie before the end of the last assistant turn."""
        turns = reversed(range(len(self.turns)))
        return next((self.starts[n + 1] for n in turns if self.turns[n].role == "assistant"), 0)

    def turn_of(self, block: int) -> int:
        """The index of a block's turn; -1 for a block of the system field."""
        return bisect_right(self.starts, block) - 1

    def prefix(self, blocks: int) -> bytes:
        """The digest of the tools and this many blocks: what a provider's cache is keyed on."""
        return digest(self.toolset + (self.chain[blocks - 1] if blocks else b""))
