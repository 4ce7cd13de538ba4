"""A request as a list of parts, each of which remembers its bytes and what was worked out from it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, TypeVarTuple

from shared import wire
from shared.dialects import Dialect

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Part:
    """One message or top-level value. Never change `value`: calls share their parts."""

    __slots__ = ("_derived", "_raw", "value")

    def __init__(self, value: Any, raw: bytes | None = None) -> None:
        self.value = value
        self._raw = raw
        self._derived: dict[Hashable, Any] = {}

    @property
    def raw(self) -> bytes:
        if self._raw is None:
            self._raw = wire.dumps(self.value)
        return self._raw

    def derive(self, work: Callable[["Part", *Arguments], Result], *arguments: *Arguments) -> Result:
        """`work(self, *arguments)`, done once. This is why a call costs what is new in it, not its whole history.

        `work` must be a pure module-level function, and the arguments hashable and few in kind.
        """
        key = (work, arguments)
        try:
            result: Result = self._derived[key]
        except KeyError:
            result = self._derived[key] = work(self, *arguments)
        return result


TURNS = Part(None)
"""Stands among the fields where the list of turns goes, to keep the client's key order."""


@dataclass(frozen=True, slots=True)
class Request:
    dialect: Dialect
    fields: Mapping[str, Part]
    turns: tuple[Part, ...]  # `messages`, or the items of `input`. Empty where `input` is a string or absent.

    @classmethod
    def of(cls, dialect: Dialect, body: wire.Json) -> "Request":
        name = dialect.history_field
        fields = {key: Part(value) for key, value in body.items()}
        if not isinstance(body.get(name), list):
            return cls(dialect, fields, ())
        return cls(dialect, fields | {name: TURNS}, tuple(map(Part, body[name])))

    def get(self, name: str) -> Any:
        part = self.fields.get(name)
        return part and part.value

    def setting(self, **values: Any) -> "Request":
        """A copy with these fields. A value may be a `Part`."""
        parts = {name: value if isinstance(value, Part) else Part(value) for name, value in values.items()}
        return Request(self.dialect, {**self.fields, **parts}, self.turns)

    def without(self, *names: str) -> "Request":
        return replace(self, fields={name: part for name, part in self.fields.items() if name not in names})

    def with_turns(self, turns: Iterable[Part]) -> "Request":
        return Request(self.dialect, self.fields, tuple(turns))

    def encode(self) -> bytes:
        pieces: list[bytes] = []
        for name, part in self.fields.items():
            pieces += (b",", wire.dumps(name), b":")
            if part is TURNS:
                listed = [b","] * (2 * len(self.turns))  # One join for the whole body, so that it is copied once.
                listed[::2] = [turn._raw or turn.raw for turn in self.turns]
                pieces += (b"[", *listed[:-1], b"]")
            else:
                pieces.append(part.raw)
        return b"".join([b"{", *pieces[1:], b"}"])
