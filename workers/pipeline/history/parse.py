"""From bytes to a `Request`. The turns with which an earlier body's began are not parsed again."""

import contextlib
import re
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, cast

import xxhash
from msgspec import Struct

from shared import wire
from shared.dialects import DIALECTS, Dialect
from shared.dialects.errors import Refusal
from shared.queue.protocol import MAX_SEPARATORS
from workers.pipeline.history.part import Borrowed, Loan, Part
from workers.pipeline.history.request import TURNS, Request
from workers.pipeline.history.runs import RESTLESS_TURNS

MAX_DEPTH = 128
MAX_TURNS = 100_000
DIGEST_BYTES = 16

_SPACE = re.compile(r"[ \t\r\n]*")
_PLAIN_KEY = re.compile(r'[ \t\r\n]*"([a-z_]+)":')
_TURNS_OPENING = {each: re.compile(rb'"%b"\s*:\s*\[' % each.history_field.encode()) for each in DIALECTS.values()}


class Parsed(Struct, frozen=True):
    request: Request
    ends: bytes  # For each turn, the digest of the list of turns up to its end.
    separators: int  # No fewer than the commas and opening brackets in the body.


def turns_start(dialect: Dialect, body: bytes) -> int:
    """The offset at which the list of turns seems to begin. A turn's place counts from here, whatever comes before."""
    opening = _TURNS_OPENING[dialect].search(body)
    return opening.end() if opening else len(body)


class Unchanged:
    """The turns of an earlier body that this one begins with: usually all, or all but those that had markers."""

    def __init__(self, dialect: Dialect, body: bytes, earlier: Parsed | None = None) -> None:
        self.start = turns_start(dialect, body) if earlier else 0
        self.fields: Mapping[str, Part] = earlier.request.fields if earlier else {}
        self.running = xxhash.xxh3_128()  # Of the turns that are kept.
        self.size = 0  # In bytes.
        self.separators = earlier.separators if earlier else 0  # No fewer than those turns have.
        self._listed = memoryview(body)[self.start :]
        self.ends = earlier.ends if earlier else b""
        self.turns = cast(tuple[Borrowed, ...], earlier.request.turns if earlier else ())
        kept = self._count()
        self.ends = self.ends[: kept * DIGEST_BYTES]
        self.turns = self.turns[:kept]

    def _count(self) -> int:
        kept = max(0, len(self.turns) - RESTLESS_TURNS)
        if kept and not self._advance(kept - 1):
            kept = bisect_left(range(kept), True, key=lambda turn: not self._advance(turn))
        while kept < len(self.turns) and self._advance(kept):
            kept += 1
        return kept

    def _advance(self, turn: int) -> bool:
        """Go on to the end of this turn, if all is the same up to there."""
        end = self.turns[turn].end
        running = self.running.copy()
        running.update(self._listed[self.size : end])
        is_closed = bytes(self._listed[end - 1 : end]) == b"}"  # A number could go on: 12 begins 121.
        if not is_closed or not self.ends.startswith(running.digest(), turn * DIGEST_BYTES):
            return False
        self.running = running
        self.size = end
        return True


def parse(dialect: Dialect, body: bytes, unchanged: Unchanged | None = None) -> Parsed:
    """Raises `Refusal` for a body that is not a JSON object, or that passes a limit."""
    try:
        if unchanged:
            with contextlib.suppress(ValueError):  # What seemed to be the turns may have been something else.
                return _Parser(dialect, body, unchanged).parse()
        return _Parser(dialect, body, Unchanged(dialect, body)).parse()
    except RecursionError:
        raise Refusal(400, f"The request is nested more than {MAX_DEPTH} levels deep.") from None
    except UnicodeDecodeError:
        raise Refusal(400, "The request body is not UTF-8.") from None
    except ValueError as fault:
        raise Refusal(400, f"The request body is not valid JSON: {getattr(fault, 'msg', fault)}.") from None


class _Parser:
    """Walks the top-level object and the list of turns, and leaves each value in them to the JSON library."""

    def __init__(self, dialect: Dialect, body: bytes, unchanged: Unchanged) -> None:
        self.dialect = dialect
        self.name = dialect.history_field
        self.body = body
        self.listed = memoryview(b"")  # The body from its first turn on.
        self.unchanged = unchanged
        self.turns: list[Borrowed] = []
        self.ends = [unchanged.ends]
        self.fields: dict[str, Part] = {}
        self.separators = _bound_separators(body, unchanged)
        view = memoryview(body)
        self.text = str(view[: unchanged.start], "utf-8") + str(view[unchanged.start + unchanged.size :], "utf-8")
        self.at = 0
        self.offset = 0  # In the body, of `self.at` in the text.

    def parse(self) -> Parsed:
        if not self._take("{"):
            raise Refusal(400, "The request body must be a JSON object.")
        while not self._take("}"):
            if self.fields:
                self._expect(",")
            self._field()
        if self.text[self.at :].strip(" \t\r\n") or len(self.turns) < len(self.unchanged.turns):
            raise ValueError("there is more after the object")
        turns = tuple(self.turns)
        request = Request(self.dialect, self.fields, turns, Loan(turns, self.listed))
        return Parsed(request, b"".join(self.ends), self.separators)

    def _field(self) -> None:
        if plain := _PLAIN_KEY.match(self.text, self.at):
            name = plain[1]
            self.offset += plain.end() - self.at
            self.at = plain.end()
        else:
            name, _ = self._value()
            self._expect(":")
        if not isinstance(name, str) or name in self.fields or len(self.fields) > 1000:
            raise ValueError("a key is not a string, comes twice or is one too many")
        if name == self.name and self._take("["):
            self.fields[name] = TURNS
            self._turns()
        else:
            self.fields[name] = self._setting(self.unchanged.fields.get(name, TURNS))

    def _setting(self, earlier: Part) -> Part:
        """The earlier part where it is the same, with all that was worked out from it."""
        self._take("")
        known = b"" if earlier is TURNS else earlier.raw
        if known.endswith((b'"', b"]", b"}")) and self.body.startswith(known, self.offset):
            self.at += len(known if known.isascii() else known.decode())
            self.offset += len(known)
            return earlier
        value, raw = self._value()
        return earlier if raw == known else Part(value, raw)

    def _turns(self) -> None:
        first = self.offset
        if self.unchanged.turns and first != self.unchanged.start:
            raise ValueError("the turns begin elsewhere")
        self.listed = memoryview(self.body)[first:]
        self.turns = list(self.unchanged.turns)
        running = self.unchanged.running.copy()
        end = self.unchanged.size
        self.offset += end
        while not self._take("]"):
            if self.turns:
                self._expect(",")
            if len(self.turns) == MAX_TURNS:
                raise Refusal(400, f"{self.name}: more than {MAX_TURNS:,} items.")
            value, raw = self._value()
            running.update(self.listed[end : self.offset - first])
            end = self.offset - first
            self.turns.append(Borrowed(value, end - len(raw), end))
            self.ends.append(running.digest())

    def _value(self) -> tuple[Any, bytes]:
        self._take("")
        value, end = wire.scan(self.text, self.at)
        raw = self.text[self.at : end].encode()
        if not raw[:1].isascii():  # The library would skip a byte-order mark.
            raise ValueError("Expecting value")
        if len(raw) > 2 * MAX_DEPTH and raw.count(b"[") + raw.count(b"{") > MAX_DEPTH:
            _check_depth(value)
        self.at = end
        self.offset += len(raw)
        return value, raw

    def _take(self, mark: str) -> bool:
        start = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
        found = self.text.startswith(mark, start)
        end = start + len(mark) * found
        self.offset += end - self.at
        self.at = end
        return found

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise ValueError(f"expected '{mark}' at byte {self.offset}")


def _bound_separators(body: bytes, unchanged: Unchanged) -> int:
    """They are counted only once the new bytes could have taken a body past the limit."""
    bound = unchanged.separators + len(body) - unchanged.size
    if bound > MAX_SEPARATORS and (bound := sum(map(body.count, b",[{"))) > MAX_SEPARATORS:
        raise Refusal(413, f"The request holds more than {MAX_SEPARATORS:,} commas and brackets.")
    return bound


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return
    raise RecursionError
