"""A cache of bounded size, which tenants share, and in which a value has many names."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, TypeVar, cast

from msgspec import Struct

Value = TypeVar("Value", bound=Hashable)

STALE_SECONDS = 300


def one_copy(value: Value) -> Value:
    """An equal value that was lately given, or else this one. What `sys.intern` keeps, Python 3.12 never frees."""
    return cast(Value, _first(value))


@lru_cache(32)
def _first(value: Hashable) -> Hashable:
    return value


class _Place(Struct, frozen=True):
    tenant: str
    names: Sequence[Hashable]
    size: int
    added_at: float


class Recent(Generic[Value]):
    """A name leads to the newest value that has it.

    When the room is full, stale values go first, and then the oldest of the tenant that holds most.
    """

    def __init__(self, room: float, clock: Callable[[], float] = lambda: 0, largest_share: float = 1 / 3) -> None:
        """With no clock, nothing goes stale."""
        self.largest = room * largest_share  # A larger value would push out too many others, and is not kept.
        self._room = room
        self._clock = clock
        self._places: OrderedDict[Value, _Place] = OrderedDict()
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
        if not names or size > self.largest:
            return
        self._places[value] = _Place(tenant, names, size, self._clock())
        self._named.update(dict.fromkeys(names, value))
        self._used += size
        self._used_by[tenant] += size
        self._oldest_first[tenant][value] = None
        while self._used > self._room:
            self.drop(self._least_wanted())

    def drop(self, value: Value) -> None:
        if not (place := self._places.pop(value, None)):
            return
        self._used -= place.size
        self._used_by[place.tenant] -= place.size
        del self._oldest_first[place.tenant][value]
        for name in place.names:
            if self._named.get(name) is value:
                del self._named[name]

    def _least_wanted(self) -> Value:
        oldest, place = next(iter(self._places.items()))
        if self._clock() - place.added_at > STALE_SECONDS:
            return oldest
        greediest = max(self._used_by, key=self._used_by.__getitem__)
        return next(iter(self._oldest_first[greediest]))
