"""Which prefixes come back across the calls of one program: all there is to go by for a conversation's first call.

A call leaves the digests of a few of its prefixes, each under a label such as "all but 1, new". A later call that
begins with one of them counts for that label, in the tally of the head that left it.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from shared import wire
from workers.pipeline.cache import trail as trails
from workers.pipeline.history.blocks import tool_name
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part

# `pending` is a prefix whose call has left no label: it is still running, or had no use for one.
Seen = Literal["new", "pending", "again"]

FIRST_LINE_CHARACTERS = 200
NEAR = 3  # Blocks around each point at which prompts tend to part.
OPENING_BLOCKS = 8
FAMILY_WEIGHT = 8  # In calls. A family holds other programs too, so it takes many of them to move a new head.
_NUMBER = re.compile(r"(?<![a-z\d])\d+(?![a-z\d])")


class Head(NamedTuple):
    name: str  # Of the tools' names and the prompt's first line.
    family: str  # Without that line, for programs whose first line is never the same.
    kind: str  # Without the names either, for programs whose tools are never the same.


NO_HEAD = Head("", "", "")


class Tally(NamedTuple):
    sent: int = 0
    back: int = 0

    def rate(self, prior: float, weight: float) -> float:
        return min(1, (self.back + prior * weight) / (self.sent + weight))

    def rate_of_others(self, prior: float) -> float:
        """A few other programs' one-offs are no reason to doubt this one."""
        rate = self.rate(prior, FAMILY_WEIGHT)
        return max(rate, prior) if self.sent < FAMILY_WEIGHT else rate


class Sightings(Struct, frozen=True):
    head: Head = NO_HEAD
    digests: Mapping[int, str] = {}  # By length, as in `partings`.
    seen: Mapping[int, Seen] = {}
    own: Mapping[str, Tally] = {}  # By label.
    family: Mapping[str, Tally] = {}
    kind: Mapping[str, Tally] = {}

    def chance(self, label: str, prior: float, weight: float) -> float:
        """`weight` is how many calls the prior counts for against the head's own."""
        usual = self.kind.get(label, Tally()).rate_of_others(prior)
        usual = self.family.get(label, Tally()).rate_of_others(usual)
        return self.own.get(label, Tally()).rate(usual, weight)

    def note(self, label: str) -> str:
        """The label and the tallies that it counts in. A head has one say in its family's, a family in its kind's."""
        owners = [self.head.name]
        if label not in self.own:
            owners.append(self.head.family)
        if label not in self.own and label not in self.family:
            owners.append(self.head.kind)
        return f"{label}|{' '.join(owners)}"


def head_of(history: History) -> Head:
    names = sorted([tool.part.derive(tool_name) for tool in history.tools])
    family = wire.dumps([history.request.dialect.name, names, forced_tool(history), bool(history.head)])
    line = history.blocks[0].part.derive(_first_line) if history.blocks else b""
    kind = wire.dumps([history.request.dialect.name, bool(names), bool(forced_tool(history)), bool(history.head)])
    return Head(xxh3_64_hexdigest(family + line), xxh3_64_hexdigest(family), xxh3_64_hexdigest(kind))


def forced_tool(history: History) -> str:
    choice = history.request.get("tool_choice")
    is_named = isinstance(choice, dict) and ("name" in choice or "function" in choice)
    return history.request.fields["tool_choice"].derive(tool_name) if is_named else ""


def digests(history: History, smallest: float) -> dict[int, str]:
    """Of the prefixes that other calls are likeliest to share, as far as they have `smallest` tokens."""
    end = len(history.blocks)
    lengths = {
        *range(min(NEAR, history.head)),
        *range(history.head - NEAR, history.head + NEAR),
        *range(history.asked - NEAR, history.asked + 1),
        history.answered,
        *range(end - (NEAR if history.answered else OPENING_BLOCKS), end + 1),
    }
    scope = trails.scope(history)
    return {
        length: xxh3_64_hexdigest((scope.tools if length <= history.head else scope.messages) + history.end(length))
        for length in sorted(lengths)
        if 0 <= length <= end and history.size(length) >= max(1, smallest)
    }


def label(history: History, length: int, seen: Seen) -> str:
    """Names a prefix by the nearer end of its prompt, so that prompts of different lengths can be compared."""
    rest = len(history.blocks) - length
    if length <= history.head:
        return f"head {length}, {seen}"
    place = f"all but {rest}" if rest <= max(1, length - history.head) else f"first {length - history.head}"
    # That prompts which arrive with a past are never followed says nothing of those that open a conversation.
    kind = "history" if history.answered else "opening"
    return f"{place} of its {kind}, {seen}"


def _first_line(part: Part) -> bytes:
    start = str(part.value.get("text", ""))[:FIRST_LINE_CHARACTERS]
    return wire.dumps(_NUMBER.sub("", start.lstrip().partition("\n")[0]))
