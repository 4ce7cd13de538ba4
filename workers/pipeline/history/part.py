"""The parts of a request. Each remembers what was worked out from it, and can do without its text between calls."""

import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, TypeVarTuple, cast

from shared import wire
from shared.recent import one_copy

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

UNREAD: Any = object()
"""In place of a value that is to be parsed from its bytes when somebody asks for it."""

_Key = tuple[Any, ...]
_NOTHING: dict[_Key, Any] = {}
_LOCK = threading.RLock()  # Calls on several threads share turns.


class Part:
    """One message or top-level value. Never change `value`: calls share their parts."""

    __slots__ = ("__weakref__", "_first", "_first_key", "_later", "_raw", "_value")

    def __init__(self, value: Any, raw: bytes | None = None) -> None:
        self._value = value
        self._raw = raw
        # What has been derived. Most turns end with one result, for which a dict would take more than the rest.
        self._first_key: _Key = ()
        self._first: Any = None
        self._later: dict[_Key, Any] | None = None

    @property
    def value(self) -> Any:
        value = self._value
        if value is UNREAD:
            value = self._value = wire.loads(self.raw)
        return value

    @property
    def raw(self) -> bytes:
        if self._raw is None:
            self._raw = wire.dumps(self.value)
        return self._raw

    def inner(self, value: Any, find: Callable[[Any, int], Any], position: int) -> "Part":
        """A part for a value within this one, which `find(self.value, position)` gives. `Part(None)` only wraps it."""
        return Part(value) if self._value is None else _Inner(self, find, position)

    def derive(self, work: Callable[["Part", *Arguments], Result], *arguments: *Arguments) -> Result:
        """`work(self, *arguments)`, done once. This is why a call costs what is new in it, not its whole history.

        `work` must be a pure module-level function, and the arguments hashable and few in kind.
        The result lives as long as the conversation, so it should not hold the text.
        """
        key = (work, *arguments)
        result: Result = self._first if key == self._first_key else (self._later or _NOTHING).get(key, UNREAD)
        if result is UNREAD:
            result = work(self, *arguments)
            self._remember(one_copy(key), result)
        return result

    def forget(self, work: Callable[..., Any]) -> None:
        """Free its results, unless one is the first that was derived."""
        later = self._later or _NOTHING
        self._later = {key: result for key, result in later.items() if key[0] is not work} or None

    def _remember(self, key: _Key, result: Any) -> None:
        with _LOCK:
            if self._first_key:
                self._later = {**(self._later or _NOTHING), key: result}
            else:
                self._first = result
                self._first_key = key

    def shrink(self) -> None:
        """Let go of the parsed value, which is several times the size of its bytes."""
        if self._raw is not None:
            self._value = UNREAD


class Borrowed(Part):
    """A client's turn. Its text is a range of the body of whichever call has it on `Loan`."""

    __slots__ = ("_body", "_loans", "_start", "end")

    def __init__(self, value: Any, start: int, end: int) -> None:
        super().__init__(value)
        self._body: memoryview | None = None
        self._loans = 0
        self._start = start
        self.end = end

    @property
    def raw(self) -> bytes:
        if self._raw:
            return self._raw
        body = self._body
        if body is None:
            raise RuntimeError("a turn's text was asked for after its reply had begun")
        return bytes(body[self._start : self.end])

    def shrink(self) -> None:
        self._value = UNREAD


class _Inner(Part):
    __slots__ = ("_find", "_outer", "_position")

    def __init__(self, outer: Part, find: Callable[[Any, int], Any], position: int) -> None:
        super().__init__(UNREAD)
        self._outer = weakref.proxy(outer)  # The outer part holds this one, and a cycle would be slow to free.
        self._find = find
        self._position = position

    @property
    def value(self) -> Any:
        return self._find(self._outer.value, self._position)

    @property
    def raw(self) -> bytes:
        return wire.dumps(self.value)


def shrink_all(parts: Iterable[Part]) -> None:
    for part in parts:
        if part._value is not UNREAD:
            part.shrink()


def views(parts: Iterable[Part]) -> list[bytes | memoryview]:
    """Each part's `raw`, without a copy."""
    return [
        body[part._start : part.end] if type(part) is Borrowed and (body := part._body) else part.raw for part in parts
    ]


class Loan:
    """Gives turns their text until it is ended or dropped."""

    def __init__(self, turns: Sequence[Borrowed], body: memoryview) -> None:
        self._turns = turns
        self._body = body
        with _LOCK:
            for turn in turns:
                turn._loans += 1
                turn._body = body

    def suspend(self) -> tuple[bytes, Callable[[bytes], "Loan"]]:
        """End the loan. Gives the whole body, and the way to lend that again."""
        turns = self._turns
        body = cast(bytes, self._body.obj)
        start = len(body) - len(self._body)
        self.end()
        return body, lambda same: Loan(turns, memoryview(same)[start:])

    def end(self, sparing: Iterable[int] = ()) -> None:
        """The turns that are spared get a copy of their text."""
        with _LOCK:
            turns = self._turns
            self._turns = ()
            self._body = memoryview(b"")
            for index in sparing if turns else ():
                turns[index]._raw = turns[index].raw
            for turn in turns:
                turn._value = UNREAD
                turn._loans -= 1
                if not turn._loans:
                    turn._body = None

    __del__ = end
