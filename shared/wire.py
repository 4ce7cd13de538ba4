"""JSON as clients send it: numbers keep their digits, keys their order, and half an emoji survives."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn

import msgspec
import simplejson

Json = dict[str, Any]
JSON = {"content-type": "application/json"}

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What reading JSON of the wrong shape raises."""


class Number(Decimal):
    """A fraction that is written again exactly as it was read."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> "Number":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def _fraction(text: str) -> Number:
    try:
        return Number(text)
    except ArithmeticError:
        _refuse(text)


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a number that JSON can carry")


def _as_read(value: object) -> msgspec.Raw:
    if not isinstance(value, Number):
        raise TypeError(f"JSON cannot carry a {type(value).__name__}")
    return msgspec.Raw(value.text)


# msgspec is several times faster, but refuses half an emoji. On what clients send, the two write the same bytes.
_decoder = simplejson.JSONDecoder(parse_float=_fraction, parse_constant=_refuse)
_quick_decode = msgspec.json.Decoder(float_hook=_fraction).decode
_encoder = simplejson.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_quick_encode = msgspec.json.Encoder(enc_hook=_as_read, decimal_format="number").encode
_sorting_encoder = simplejson.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)
_quick_sorting_encode = msgspec.json.Encoder(enc_hook=_as_read, decimal_format="number", order="sorted").encode

scan: Callable[[str, int], tuple[Any, int]] = _decoder.raw_decode
"""The value that starts at an index of a text, and the index after it."""


def loads(data: bytes | str) -> Any:
    """Raise ValueError for anything but JSON, and RecursionError for absurd nesting."""
    try:
        return _quick_decode(data)
    except ValueError:
        return _decoder.decode(data if isinstance(data, str) else data.decode())


def dumps(value: Any) -> bytes:
    """For plain JSON types only. A float that is not finite, which `loads` never gives, becomes null."""
    try:
        return bytes(memoryview(_quick_encode(value)))  # What it gives can take twice its length.
    except UnicodeEncodeError:  # UTF-8 has no lone surrogates. Python's escape for one is also JSON's.
        return _encoder.encode(value).encode(errors="backslashreplace")


def dumps_text(value: Any) -> str:
    try:
        return _quick_encode(value).decode()
    except UnicodeEncodeError:
        return _encoder.encode(value)


def canonical(value: Any) -> bytes:
    """The same bytes whatever the order of keys."""
    try:
        return _quick_sorting_encode(value)
    except UnicodeEncodeError:
        return _sorting_encoder.encode(value).encode(errors="backslashreplace")


def objects(value: Any) -> list[Json]:
    """The objects in a list. Anything else holds none, and is left for the provider to judge."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
