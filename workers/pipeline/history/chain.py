"""A request's shape, and its history as a hash chain over its blocks."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence
from itertools import compress, count
from operator import is_not
from typing import Any

from xxhash import xxh3_128_digest as digest

from shared import wire
from shared.dialects import OUTPUT_LIMIT_FIELDS
from shared.dialects.errors import Refusal
from shared.usage.record import Shape
from workers.pipeline.history.blocks import (
    PRINT_BYTES,
    SYSTEM_ROLES,
    Block,
    Turn,
    mentions_marker,
    read_input,
    read_system,
    read_tools,
    read_turn,
)
from workers.pipeline.history.request import TURNS, Part, Request

PARTIAL_FIELDS = ("previous_response_id", "conversation", "thread")  # The provider holds the rest of the history.
_ABSENT = Part(None)


def check_model(request: Request) -> None:
    model = request.get("model")
    if not isinstance(model, str) or not model.isprintable() or not 0 < len(model) <= 256:
        raise Refusal(400, "model: a model's name is required, of at most 256 characters.")


def check(request: Request) -> None:
    """Refuse a request whose top level Kedge cannot work with. The rest is for the provider to judge."""
    name = request.dialect.history_field
    check_model(request)
    if not isinstance(request.get("stream"), bool | None):
        raise Refusal(400, "stream: must be true or false.")
    for limit in OUTPUT_LIMIT_FIELDS:
        if type(request.get(limit)) not in (int, type(None)):
            raise Refusal(400, f"{limit}: must be a whole number.")
    loose = request.dialect.has_items and isinstance(request.get(name), str | None)
    if not loose and not (request.fields.get(name) is TURNS and (request.turns or request.dialect.has_items)):
        raise Refusal(400, f"{name}: a list of at least one message is required.")


class History:
    """Raises `Refusal`, naming the place, for a turn, tool list or system prompt of the wrong type.

    What an `earlier` history has in common with this one is copied from it, and only the rest is worked out.
    """

    def __init__(self, request: Request, earlier: "History | None" = None) -> None:
        self.request = request
        self.unread_bytes = 0  # Of the body, that this worker had no digests for: a measure of the work to come.
        self.system_field = request.dialect.system_field
        try:
            system = request.fields.get(self.system_field, _ABSENT).derive(read_system)
        except Refusal as fault:
            raise Refusal(400, f"{self.system_field}: {fault.message}") from None
        thread = request.get("thread")
        continues = isinstance(thread, dict) and thread.get("type") == "continue"
        self.is_partial = continues or bool(request.get("previous_response_id") or request.get("conversation"))
        held = [request.get(name) for name in PARTIAL_FIELDS] if self.is_partial else None
        self._root = digest(request.dialect.name.encode() + (wire.canonical(held) if held else b""))
        self._basis = (self._root, system, request.fields.get("tools", _ABSENT).derive(read_tools))

        self.turns: list[Turn] = []
        self.blocks: list[Block] = []
        self.starts = [len(system.blocks)]  # Of each turn among the blocks, and then the end of the last.
        self.chain: list[bytes] = []  # For each block, the digest of the history up to and including it.
        self.weights = array("q", [0])  # Estimated tokens before each block, and then of all, without the tools.
        self.results: list[int] = []  # Blocks that are tool results.
        self.answers: list[int] = []  # Blocks that end an answer after which the user speaks.
        self.marked: list[int] = []  # Turns that mention a cache marker.
        self.declaring: list[int] = []  # Turns that declare tools.
        self.thinking: list[int] = []  # Turns that hold reasoning.
        self.turn_prints = b""  # Each turn's `print`.
        self.memo: dict[Hashable, Any] = dict(earlier.memo) if earlier else {}  # A stage checks that its own applies.
        if earlier and earlier._basis == self._basis:
            self._copy(earlier, common_start(earlier.request.turns, request.turns))
        else:
            self._add_blocks(system)
        kept = len(self.turns)
        self._add_turns()
        self.turn_prints += b"".join([turn.print for turn in self.turns[kept:]])

        self.tools = [*self._basis[2], *(tool for turn in self.declaring for tool in self.turns[turn].tools)]
        self._tool_tokens = sum([tool.tokens for tool in self.tools])
        self.toolset = digest(b"".join([tool.digest for tool in self.tools if tool.positions])) if self.tools else b""
        turns = range(len(self.turns))
        opening = next((n for n in turns if self.turns[n].role not in SYSTEM_ROLES), len(turns))
        end = next((n + 1 for n in reversed(turns) if self.turns[n].role == "assistant"), 0)
        start = next((n + 1 for n in reversed(range(end)) if self.turns[n].role != "assistant"), 0)
        # How many blocks lie before the end of the system prompt, and before the start and end of the last reply.
        self.head = self.starts[opening]
        self.asked, self.answered = (self.starts[start], self.starts[end]) if end else (0, 0)

    @property
    def shape(self) -> Shape:
        return "with-tools" if self.tools or self.request.get("functions") else "no-tools"

    @property
    def thinks(self) -> bool:
        return bool(self.thinking)

    @property
    def tokens(self) -> int:
        return self.size(len(self.blocks))

    def size(self, blocks: int) -> int:
        """Estimated tokens of the tools and this many blocks."""
        return self._tool_tokens + self.weights[blocks]

    def end(self, blocks: int) -> bytes:
        """The digest of this many blocks."""
        return self.chain[blocks - 1] if blocks else self._root

    def prefix(self, blocks: int) -> bytes:
        """The digest of the tools and this many blocks: what a provider's cache is keyed on."""
        return digest(self.toolset + self.end(blocks))

    def turn_of(self, block: int) -> int:
        """The index of a block's turn; -1 for a block of the system field."""
        return bisect_right(self.starts, block) - 1

    def sent_as(self, request: Request) -> "History":
        """This history, for a request whose blocks stand where these do."""
        same = object.__new__(History)  # `copy.copy` takes several times as long.
        vars(same).update(vars(self), request=request)
        return same

    def rewritten(self, request: Request, stage: Hashable) -> "History":
        """That of a request which a stage has made of this one, with the help of what it made of the last call."""
        made = History(request, self.memo.get(stage))
        made.unread_bytes = self.unread_bytes
        self.memo[stage] = made.sent_as(request.without_loan())
        return made

    def without_memo(self) -> "History":
        """For a holder that will prepare no further call."""
        same = self.sent_as(self.request)
        same.memo = {}
        return same

    def _copy(self, earlier: "History", turns: int) -> None:
        blocks = earlier.starts[turns]
        self.turns = earlier.turns[:turns]
        self.starts = earlier.starts[: turns + 1]
        self.blocks = earlier.blocks[:blocks]
        self.chain = earlier.chain[:blocks]
        self.weights = earlier.weights[: blocks + 1]
        self.results = _below(earlier.results, blocks)
        self.answers = _below(earlier.answers, blocks - 1)
        self.marked = _below(earlier.marked, turns)
        self.declaring = _below(earlier.declaring, turns)
        self.thinking = _below(earlier.thinking, turns)
        self.turn_prints = earlier.turn_prints[: turns * PRINT_BYTES]

    def _add_turns(self) -> None:
        request = self.request
        for part in request.turns[len(self.turns) :]:
            try:
                turn = part.derive(read_turn, request.dialect)
            except Refusal as fault:
                raise Refusal(400, f"{request.dialect.history_field}.{len(self.turns)}: {fault.message}") from None
            if mentions_marker(part):
                self.marked.append(len(self.turns))
            self._add_turn(turn)
        if request.dialect.has_items and request.get("input"):
            self._add_turn(request.fields["input"].derive(read_input))

    def _add_turn(self, turn: Turn) -> None:
        if turn.tools:
            self.declaring.append(len(self.turns))
        if turn.thinks:
            self.thinking.append(len(self.turns))
        self.turns.append(turn)
        self._add_blocks(turn)
        self.starts.append(len(self.blocks))

    def _add_blocks(self, turn: Turn) -> None:
        for block in turn.blocks:
            at = len(self.blocks)
            if block.kind == "result":
                self.results.append(at)
            elif at and block.role == "user" and self.blocks[-1].role == "assistant":
                self.answers.append(at - 1)
            self.chain.append(digest(self.end(at) + block.digest))
            self.weights.append(self.weights[-1] + block.tokens)
            self.blocks.append(block)


def common_start(these: Sequence[object], those: Sequence[object]) -> int:
    """How many of the same objects both begin with."""
    return next(compress(count(), map(is_not, these, those)), min(len(these), len(those)))


def _below(indexes: list[int], end: int) -> list[int]:
    return indexes[: bisect_left(indexes, end)]
