"""Lines that each hold a request: its bare body, or its body wrapped with a time."""

import time

from pydantic import AliasChoices, BaseModel, Field

from kedge.replay.recorded import Count, Notes, Place, Recorded, Time
from shared.dialects import DialectName
from shared.wire import Json, objects

GAP_SECONDS = 10
NO_TIME = f"A request with no time came {GAP_SECONDS} s after the one above it."
NO_DIALECT = "Where a line names no dialect, its fields and its model's name decided."
NO_OUTPUT = "A reply counts as one token where a line gives no output_tokens."
PARTIAL = "Of a request that continues a stored response, only the part in its body is counted."


class Wrapped(BaseModel):
    body: Json
    time: Time | None = Field(None, validation_alias=AliasChoices("time", "timestamp"))
    dialect: DialectName | None = None
    output_tokens: Count | None = None


class RequestLog:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._lines: list[tuple[Place, Wrapped]] = []

    def add(self, place: Place, value: Json) -> None:
        line = Wrapped.model_validate(value if "body" in value else {"body": value})
        self._lines.append((place, line))
        doubts = {NO_TIME: not line.time, NO_DIALECT: not line.dialect, NO_OUTPUT: line.output_tokens is None}
        doubts[PARTIAL] = any(map(line.body.get, ("previous_response_id", "conversation")))
        self._notes.assumed.update(doubt for doubt, holds in doubts.items() if holds)

    def calls(self) -> list[Recorded]:
        starts = (line.time.timestamp() - GAP_SECONDS * n for n, (_, line) in enumerate(self._lines, 1) if line.time)
        at = next(starts, time.time())
        calls = []
        for place, line in self._lines:
            at = line.time.timestamp() if line.time else at + GAP_SECONDS
            dialect = line.dialect or _dialect(line.body)
            has_tools = bool(line.body.get("tools"))
            calls.append(Recorded(place, at, dialect, line.body.copy, line.output_tokens or 0, has_tools))
        return calls


def _dialect(body: Json) -> DialectName:
    if "input" in body:
        return "responses"
    messages = objects(body.get("messages"))
    tools = objects(body.get("tools"))
    if "system" in body or any("name" in tool for tool in tools):
        return "messages"
    opens_with_system = any(message.get("role") in ("system", "developer") for message in messages[:1])
    if tools or opens_with_system or "max_tokens" not in body or any(m.get("role") == "tool" for m in messages):
        return "chat"
    has_calls = any(block.get("type") == "tool_use" for m in messages for block in objects(m.get("content")))
    return "messages" if has_calls or "claude" in str(body.get("model")) else "chat"
