"""From bytes to a `Request`. The turns with which an earlier body began are not parsed again."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import xxhash

from shared import wire
from shared.dialects import Dialect
from shared.dialects.errors import Refusal
from shared.queue.protocol import MAX_SEPARATORS
from workers.pipeline.history.request import TURNS, Part, Request

MAX_DEPTH = 128
MAX_TURNS = 100_000
SMALLEST_HANDLE = 4096

_SPACE = re.compile(r"[ \t\r\n]*")
_PLAIN_KEY = re.compile(r'[ \t\r\n]*"([a-z_]+)":')


@dataclass(frozen=True, slots=True)
class Parsed:
    request: Request
    ends: list[tuple[int, bytes]]  # For each turn: the offset after it, and the digest of the body up to there.


def handles(body: bytes, size: int) -> Iterator[bytes]:
    """Digests of the body's beginnings of up to `size` bytes, longest first, by which to find an earlier body."""
    lengths = (1 << power for power in reversed(range(size.bit_length())))
    return (xxhash.xxh3_128_digest(memoryview(body)[:length]) for length in lengths if length >= SMALLEST_HANDLE)


def parse(dialect: Dialect, body: bytes, earlier: Parsed | None = None) -> Parsed:
    """Raises `Refusal` for a body that is not a JSON object, or that passes a limit."""
    if len(body) > MAX_SEPARATORS and sum(map(body.count, b",[{")) > MAX_SEPARATORS:
        raise Refusal(413, f"The request holds more than {MAX_SEPARATORS:,} commas and brackets.")
    try:
        return _Parser(dialect, body, earlier).parse()
    except RecursionError:
        raise Refusal(400, f"The request is nested more than {MAX_DEPTH} levels deep.") from None
    except UnicodeDecodeError:
        raise Refusal(400, "The request body is not UTF-8.") from None
    except ValueError as fault:
        raise Refusal(400, f"The request body is not valid JSON: {getattr(fault, 'msg', fault)}.") from None


class _Parser:
    """Walks the top-level object and the list of turns, and leaves each value in them to the JSON library."""

    def __init__(self, dialect: Dialect, body: bytes, earlier: Parsed | None) -> None:
        self.dialect = dialect
        self.name = dialect.history_field
        self.body = memoryview(body)
        self.earlier = earlier.request.fields if earlier else {}
        kept = self._unchanged(earlier.ends) if earlier else 0
        if earlier and kept and not isinstance(earlier.request.turns[kept - 1].value, dict):
            kept = 0  # A number could go on: 12 begins 121.
        self.turns = list(earlier.request.turns[:kept]) if earlier else []
        self.ends = earlier.ends[:kept] if earlier else []
        self.fields: dict[str, Part] = {}
        self.offset = self.ends[-1][0] if kept else 0  # In the body, of `self.at` in the text.
        self.text = str(self.body[self.offset :], "utf-8")
        self.at = 0

    def parse(self) -> Parsed:
        if self.turns:
            names = list(self.earlier)
            self.fields = {name: self.earlier[name] for name in names[: names.index(self.name) + 1]}
            self._rest_of_turns()
        elif not self._take("{"):
            raise Refusal(400, "The request body must be a JSON object.")
        while not self._take("}"):
            if self.fields:
                self._expect(",")
            self._field()
        if self.text[self.at :].strip(" \t\r\n"):
            raise ValueError("there is more after the object")
        return Parsed(Request(self.dialect, self.fields, tuple(self.turns)), self.ends)

    def _field(self) -> None:
        if plain := _PLAIN_KEY.match(self.text, self.at):
            name = plain[1]
            self.offset += plain.end() - self.at
            self.at = plain.end()
        else:
            name = self._value().value
            self._expect(":")
        if not isinstance(name, str) or name in self.fields or len(self.fields) > 1000:
            raise ValueError("a key is not a string, comes twice or is one too many")
        if name == self.name and self._take("["):
            self.fields[name] = TURNS
            self._rest_of_turns()
        else:
            part = self._value()
            known = self.earlier.get(name, TURNS)
            self.fields[name] = known if known is not TURNS and known.raw == part.raw else part

    def _rest_of_turns(self) -> None:
        running = xxhash.xxh3_128()
        hashed = 0
        while not self._take("]"):
            if self.turns:
                self._expect(",")
            if len(self.turns) == MAX_TURNS:
                raise Refusal(400, f"{self.name}: more than {MAX_TURNS:,} items.")
            self.turns.append(self._value())
            running.update(self.body[hashed : self.offset])
            hashed = self.offset
            self.ends.append((hashed, running.digest()))

    def _value(self) -> Part:
        self._take("")
        value, end = wire.scan(self.text, self.at)
        raw = self.text[self.at : end].encode()
        if not raw[:1].isascii():  # The library would skip a byte-order mark.
            raise ValueError("Expecting value")
        if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH:
            _check_depth(value)
        self.at = end
        self.offset = self.offset + len(raw)
        return Part(value, raw)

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

    def _unchanged(self, ends: list[tuple[int, bytes]]) -> int:
        """How many of an earlier body's turns this one begins with: usually all, or all but those that had markers."""

        def differs(end: tuple[int, bytes]) -> bool:
            return xxhash.xxh3_128_digest(self.body[: end[0]]) != end[1]

        recent = max(0, len(ends) - 3)
        if recent and differs(ends[recent - 1]):
            return bisect_left(ends, True, hi=recent, key=differs)
        return bisect_left(ends, True, lo=recent, key=differs)


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return
    raise RecursionError
