"""Splits a batch into its items as it arrives, holding one at a time. Only what wraps a request is checked here."""

import codecs
import json
import re
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from shared.batches import blobs
from shared.batches.records import Item
from shared.dialects import ANTHROPIC_BATCHES, Dialect
from shared.dialects.errors import Refusal
from shared.queue.protocol import MAX_BODY_BYTES, MAX_SEPARATORS

_SPACE = re.compile(r"[ \t\r\n]*")
_scan = json.JSONDecoder().raw_decode


class Rules(NamedTuple):
    most_items: int
    custom_id: re.Pattern[str]
    custom_id_in_words: str


ANTHROPIC = Rules(100_000, re.compile(r"[a-zA-Z0-9_-]{1,64}"), "1 to 64 letters, digits, _ or -")
OPENAI = Rules(50_000, re.compile(r"[^\ud800-\udfff]{1,512}"), "1 to 512 characters")


class Entry(NamedTuple):
    place: str
    value: Any
    text: str


async def items(entries: AsyncIterator[Entry], dialect: Dialect) -> AsyncIterator[Item]:
    rules = ANTHROPIC if dialect.batch_format is ANTHROPIC_BATCHES else OPENAI
    field = dialect.batch_format.request_field
    endpoint = dialect.route
    places: dict[str, str] = {}
    async for place, value, text in entries:
        if len(places) == rules.most_items:
            raise Refusal(400, f"A batch holds at most {rules.most_items:,} requests. Split it.")
        if not isinstance(value, dict) or not isinstance(value.get(field), dict):
            raise Refusal(400, f'{place}: must be an object with "custom_id", and the request under "{field}".')
        name = value.get("custom_id")
        model = value[field].get("model")
        if not isinstance(name, str) or not rules.custom_id.fullmatch(name):
            raise Refusal(400, f"{place}: custom_id must be a string of {rules.custom_id_in_words}.")
        if name in places:
            raise Refusal(400, f"{place}: the custom_id {name!r} is already that of {places[name]}.")
        if rules is OPENAI and (value.get("method"), value.get("url")) != ("POST", endpoint):
            raise Refusal(400, f'{place}: method must be "POST", and url the batch\'s endpoint, "{endpoint}".')
        is_name = isinstance(model, str) and len(model) <= 256 and model.isprintable()
        yield Item(len(places), name, model if is_name else "", text.encode())
        places[name] = place
    if not places:
        raise Refusal(400, "The batch holds no requests.")


async def of_lines(pieces: AsyncIterator[bytes]) -> AsyncIterator[Entry]:
    number = 0
    async for line in blobs.lines(pieces, MAX_BODY_BYTES):
        number += 1
        place = f"line {number}"
        try:
            _check_size(place, line.decode("latin-1"))  # As bytes: a line that was cut off may end in half a character.
            if text := line.decode("utf-8-sig").strip():
                yield Entry(place, json.loads(text), text)
        except (ValueError, RecursionError) as fault:
            raise _unreadable(place, fault, " A line holds one whole object, and ends in LF or CRLF.") from None


async def of_document(pieces: AsyncIterator[bytes]) -> AsyncIterator[Entry]:
    """The elements of `{"requests": [...]}`."""
    text = _Text(pieces)
    number = 0
    try:
        if not (await text.take("{") and await text.take('"requests"') and await text.take(":", "[")):
            raise Refusal(400, 'The body must be {"requests": [...]}, with no other key.')
        while not await text.take("]"):
            if number and not await text.take(","):
                raise ValueError("Expecting ',' or ']'")
            yield await text.entry(f"requests.{number}")
            number += 1
        if not await text.take("}") or await text.goes_on():
            raise Refusal(400, 'The body must be {"requests": [...]}, with nothing after the list.')
    except (ValueError, RecursionError) as fault:
        raise _unreadable(f"requests.{number}", fault) from None


class _Text:
    """A window on a JSON text. The library parses each value; this only finds where the next one starts."""

    def __init__(self, pieces: AsyncIterator[bytes]) -> None:
        self._pieces = pieces
        self._decode = codecs.getincrementaldecoder("utf-8-sig")().decode
        self._text = ""
        self._at = 0

    async def goes_on(self) -> bool:
        """Skip white space, and say whether anything follows."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not await self._read(1):
                return self._at < len(self._text)

    async def take(self, *marks: str) -> bool:
        for mark in marks:
            await self.goes_on()
            await self._read(len(mark) - len(self._text) + self._at)
            if not self._text.startswith(mark, self._at):
                return False
            self._at += len(mark)
        return True

    async def entry(self, place: str) -> Entry:
        await self.goes_on()
        while True:
            try:
                value, end = _scan(self._text, self._at)
            except json.JSONDecodeError as fault:
                is_cut = fault.msg.startswith("Unterminated") or fault.pos > len(self._text) - len(r"\ud83d\ude00")
                _check_size(place, self._text[self._at :])
                if not (is_cut and await self._read(len(self._text) - self._at + 1)):  # Doubling keeps this linear.
                    raise
            else:
                start = self._at
                self._at = end
                return Entry(place, value, self._text[start:end])

    async def _read(self, size: int) -> bool:
        more = []
        while size > 0 and (piece := await anext(self._pieces, b"")):
            more.append(self._decode(piece))
            size -= len(piece)
        if more:
            self._text = "".join([self._text[self._at :], *more])
            self._at = 0
        return bool(more)


def _check_size(place: str, text: str) -> None:
    if len(text) > MAX_BODY_BYTES or (len(text) > MAX_SEPARATORS and sum(map(text.count, ",[{")) > MAX_SEPARATORS):
        limits = f"{MAX_BODY_BYTES >> 20} MB and {MAX_SEPARATORS:,} commas and brackets"
        raise Refusal(413, f"{place}: one request may have at most {limits}.", code="request_too_large")


def _unreadable(place: str, fault: Exception, advice: str = "") -> Refusal:
    if isinstance(fault, UnicodeDecodeError):
        return Refusal(400, f"{place}: the text is not UTF-8. Save it as UTF-8.")
    reason = "nested too deeply" if isinstance(fault, RecursionError) else getattr(fault, "msg", fault)
    return Refusal(400, f"{place}: not one valid JSON value ({reason}).{advice}")
