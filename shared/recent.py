"""A cache of bounded size, in which a value has many names."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Generic, TypeVar, cast

Value = TypeVar("Value", bound=Hashable)


def one_copy(value: Value) -> Value:
    """An equal value that was lately given, or else this one. What `sys.intern` keeps, Python 3.12 never frees."""
    return cast(Value, _first(value))


@lru_cache(32)
def _first(value: Hashable) -> Hashable:
    return value


class Recent(Generic[Value]):
    """A name leads to the newest value that has it. When the room is full, the oldest values go."""

    def __init__(self, room: float) -> None:
        self._room = room
        self._used = 0
        self._kept: OrderedDict[Value, tuple[Sequence[Hashable], int]] = OrderedDict()
        self._named: dict[Hashable, Value] = {}

    def find(self, names: Iterable[Hashable]) -> Value | None:
        """By the first of the names that is known."""
        return next(filter(None, map(self._named.get, names)), None)

    def add(self, value: Value, names: Sequence[Hashable], size: int) -> None:
        """A value that would push out most of the others is not kept."""
        if not names or size > self._room / 3:
            return
        self._kept[value] = (names, size)
        self._named.update(dict.fromkeys(names, value))
        self._used += size
        while self._used > self._room:
            self.drop(next(iter(self._kept)))

    def drop(self, value: Value) -> None:
        names, size = self._kept.pop(value, ((), 0))
        self._used -= size
        for name in names:
            if self._named.get(name) is value:
                del self._named[name]
