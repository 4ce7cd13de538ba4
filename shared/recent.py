"""A cache of bounded size, which tenants share, and in which a value has many names."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar, cast

Value = TypeVar("Value", bound=Hashable)


def one_copy(value: Value) -> Value:
    """An equal value that was lately given, or else this one. What `sys.intern` keeps, Python 3.12 never frees."""
    return cast(Value, _first(value))


@lru_cache(32)
def _first(value: Hashable) -> Hashable:
    return value


class _Place(NamedTuple):
    tenant: str
    names: Sequence[Hashable]
    size: int


class Recent(Generic[Value]):
    """A name leads to the newest value that has it. When the room is full, the tenant with most loses its oldest."""

    def __init__(self, room: float, largest_share: float = 1 / 3) -> None:
        """A value over `largest_share` of the room would push out too many others, and is not kept."""
        self._room = room
        self._largest = room * largest_share
        self._places: dict[Value, _Place] = {}
        self._named: dict[Hashable, Value] = {}
        self._used = 0
        self._used_by: dict[str, int] = defaultdict(int)
        self._oldest_first: dict[str, OrderedDict[Value, None]] = defaultdict(OrderedDict)

    def __iter__(self) -> Iterator[Value]:
        return iter(self._places)

    def find(self, names: Iterable[Hashable]) -> Value | None:
        """By the first of the names that is known."""
        return next(filter(None, map(self._named.get, names)), None)

    def add(self, tenant: str, value: Value, names: Sequence[Hashable], size: int) -> None:
        if not names or size > self._largest:
            return
        self._places[value] = _Place(tenant, names, size)
        self._named.update(dict.fromkeys(names, value))
        self._used += size
        self._used_by[tenant] += size
        self._oldest_first[tenant][value] = None
        while self._used > self._room:
            greediest = max(self._used_by, key=self._used_by.__getitem__)
            self.drop(next(iter(self._oldest_first[greediest])))

    def drop(self, value: Value) -> None:
        if not (place := self._places.pop(value, None)):
            return
        self._used -= place.size
        self._used_by[place.tenant] -= place.size
        del self._oldest_first[place.tenant][value]
        for name in place.names:
            if self._named.get(name) is value:
                del self._named[name]
