"""The ways in which a reply that began with a 200 can fail."""

import json
from typing import Any

from shared import sse, wire
from shared.dialects import Dialect
from shared.dialects.errors import Refusal, status_of
from shared.wire import Json


class ProviderError(Refusal):
    """An error that the provider sent in place of a reply, or within one."""

    def __init__(self, payload: Json, raw: bytes | None = None) -> None:
        """`raw` is the payload as it came."""
        given = payload.get("error") or payload
        error = given if isinstance(given, dict) else {"message": given}
        code = error.get("code")
        message = str(error.get("message") or "The provider gave no reason.")
        super().__init__(status_of(error), message, code=code if isinstance(code, str) else None)
        self._raw = raw if isinstance(payload.get("error"), dict) else None
        self.events: list[sse.Event] = []  # That told of it, where a client of the same dialect can take them.

    def body(self, dialect: Dialect) -> bytes:
        return self._raw or super().body(dialect)


def parse(data: bytes) -> tuple[Json, bytes]:
    """The object, and its bytes as strict JSON."""
    try:
        value = wire.loads(data)
    except (ValueError, RecursionError):
        value = _parse_loosely(data)
        data = wire.dumps(value)
    if isinstance(value, list) and len(value) == 1:  # Gemini's errors are in a list.
        value = value[0]
        data = wire.dumps(value)
    if not isinstance(value, dict):
        raise corrupt()
    return value, data


def _parse_loosely(data: bytes) -> Any:
    """Servers written in Python put NaN and -Infinity among their figures."""
    try:
        return json.loads(data.decode(), parse_constant=lambda _: None, parse_float=wire.Number, strict=False)
    except wire.MALFORMED:
        raise corrupt() from None


def raise_any_error(payload: Json, data: bytes, name: str = "") -> None:
    if payload.get("error") or "error" in (name, payload.get("type"), payload.get("object")):
        raise ProviderError(payload, data)
    state = payload.get("base_resp")  # MiniMax's.
    if isinstance(state, dict) and state.get("status_code"):
        raise ProviderError({"message": state.get("status_msg")})


def corrupt() -> Refusal:
    return Refusal(502, "The provider's reply is not valid in its dialect.")


def cut_off() -> Refusal:
    return Refusal(502, "The provider's stream ended before the reply did.")


def empty() -> Refusal:
    return Refusal(502, "The provider's reply was empty.")


def half_a_call() -> Refusal:
    return Refusal(502, "The provider's reply ended in the middle of a tool call.")


def stopped_by(reason: str) -> Refusal:
    return Refusal(502, f"The provider ended its reply early: {reason}.")
