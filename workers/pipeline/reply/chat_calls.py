"""The tool calls of one Chat choice. Servers differ in how they number, name and repeat the fragments of a call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shared import wire
from shared.wire import Json
from workers.pipeline.reply import faults
from workers.pipeline.reply.arguments import is_half, value_of


@dataclass(eq=False)
class _Call:
    id: str  # As the provider gave it.
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    index: int | None = None  # As the client counts, once it has the opening.
    original: "_Call | None" = None  # The call that this one may only restate. Until that is known, it is held.
    opened_empty: bool = False  # With "{}", which some servers follow with the real arguments.
    is_function: bool = True

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def is_whole(self) -> bool:
        return self.arguments.rstrip().endswith("}") and value_of(self.arguments) is not None

    def restates(self, other: "_Call") -> bool:
        is_same = not self.pieces or value_of(self.arguments) == value_of(other.arguments or "{}")
        return is_same and self.name == other.name


class ChatCalls:
    def __init__(self, new_id: Callable[[int], str]) -> None:
        self._new_id = new_id
        self._calls: list[_Call] = []
        self._by_index: dict[Any, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self.count = 0  # Of those that the client has.

    def feed(self, fragment: Json) -> list[Json]:
        """The fragment as OpenAI would send it, if it is to be sent now."""
        function = fragment.get("function") or {}
        given_id = str(fragment.get("id") or "")
        name = function.get("name") or ""
        piece = text_of(function.get("arguments"))
        call = self._call_for(fragment.get("index"), given_id, name, piece)
        call.is_function = call.is_function and not fragment.get("custom")
        if not call.pieces and piece.strip() in (("{}", "null") if name else ("null",)):
            call.opened_empty = True
            piece = ""
        if (given_id or name) and piece.lstrip().startswith("{"):
            piece = piece.removeprefix(call.arguments)  # It may say all that came before once more.
        name = "" if name == call.name or (call.name and call.pieces) else name
        call.name += name
        if piece:
            call.pieces.append(piece)
        return [] if call.original else [self._worded(fragment, call, name, piece)]

    def extend(self, index: int, piece: str) -> bool:
        """Note arguments that pass unchanged. False if they belong to no call that the client has under that index."""
        call = self._by_index.get(index)
        if not call or call.index != index:
            return False
        if piece:
            call.pieces.append(piece)
        return True

    def settle(self, *, was_cut_short: bool, has_stopped: bool) -> list[Json]:
        """The fragments that were held. Raises `Refusal` for half a call that the finish reason does not explain."""
        fragments = []
        for call in [call for call in self._calls if call.is_function]:
            original = call.original
            if original:
                call.name = call.name or original.name
                if call.restates(original):
                    continue
                call.original = None
                fragments.append(self._worded({}, call, call.name, call.arguments))
            is_blank = not call.arguments.strip()
            if was_cut_short and not call.opened_empty:
                continue
            if not call.name or (is_blank and not (has_stopped or call.opened_empty)):
                raise faults.half_a_call()
            if is_half(call.arguments) and not was_cut_short:
                raise faults.half_a_call()
            if is_blank:
                call.pieces.append("{}")
                fragments.append(self._worded({}, call, "", "{}"))
        return fragments

    def _call_for(self, index: Any, given_id: str, name: str, piece: str) -> _Call:
        known = self._by_id.get(given_id)
        call = self._by_index.get(index)
        if call and given_id != call.id and (known or (given_id and call.id and name)):
            call = known  # Gemini gives all calls one index.
        if not call and known and known.pieces and not known.is_whole():
            call = known
        if not call and self._calls and not given_id and not name and not self._calls[-1].is_whole():
            call = self._calls[-1]
        if not call:
            call = self._begin(given_id, known)
        elif name and call.opened_empty and not call.pieces and not given_id and not call.id:
            call = self._begin("", None)
        elif ((name and call.name) or piece.lstrip().startswith("{")) and call.is_whole():
            is_another = name and piece and not call.id
            call = self._begin(given_id, None if is_another else call.original or call)
        self._by_index[index] = call
        return call

    def _begin(self, given_id: str, original: _Call | None) -> _Call:
        call = _Call(given_id, original=original)
        self._calls.append(call)
        if given_id:
            self._by_id.setdefault(given_id, call)
        return call

    def _worded(self, fragment: Json, call: _Call, name: str, piece: str) -> Json:
        """Clients join the strings of fragments, so the id and the name come once."""
        worded = dict(fragment)
        if call.index is None:
            call.index = self.count
            self.count += 1
            worded["id"] = call.id or self._new_id(call.index)
            worded["type"] = fragment.get("type") or "function"
        elif worded.get("id"):
            del worded["id"]
        worded["index"] = call.index
        if call.is_function:
            function = dict(fragment.get("function") or {})
            for key, text in (("name", name), ("arguments", piece)):
                if text or function.get(key):
                    function[key] = text
            worded["function"] = function
        return worded


def text_of(arguments: Any) -> str:
    """Some servers send the object itself."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else wire.dumps_text(arguments)
