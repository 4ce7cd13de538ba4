"""A request as a list of parts, each of which remembers what was worked out from it."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from shared import wire
from shared.dialects import Dialect
from workers.pipeline.history.part import Loan, Part, views

__all__ = ["TURNS", "Part", "Request"]

TURNS = Part(None)
"""Stands among the fields where the list of turns goes, to keep the client's key order."""


class Request(Struct, frozen=True):
    dialect: Dialect
    fields: Mapping[str, Part]
    turns: tuple[Part, ...]  # `messages`, or the items of `input`. Empty where `input` is a string or absent.
    loan: Loan | None = None  # Of the client's body, to the turns that came in it.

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
        return Request(self.dialect, {**self.fields, **parts}, self.turns, self.loan)

    def without(self, *names: str) -> "Request":
        fields = {name: part for name, part in self.fields.items() if name not in names}
        return Request(self.dialect, fields, self.turns, self.loan)

    def without_loan(self) -> "Request":
        """For a holder that must not keep the body."""
        return Request(self.dialect, self.fields, self.turns)

    def with_turns(self, turns: Iterable[Part]) -> "Request":
        return Request(self.dialect, self.fields, tuple(turns), self.loan)

    def encode(self) -> bytes:
        pieces: list[bytes | memoryview] = []
        for name, part in self.fields.items():
            pieces += (b",", wire.dumps(name), b":")
            if part is TURNS:
                pieces += (b"[", *self._listed(), b"]")
            else:
                pieces.append(part.raw)
        return b"".join([b"{", *pieces[1:], b"}"])  # One join, so that the body is copied once.

    def _listed(self) -> list[bytes | memoryview]:
        listed: list[bytes | memoryview] = [b","] * (2 * len(self.turns))
        listed[::2] = views(self.turns)
        return listed[:-1]
