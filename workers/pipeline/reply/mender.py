"""What each dialect does to a loose reply: mend it where its meaning is plain, and refuse it where it is not whole."""

import re
from abc import ABC, abstractmethod
from typing import Any

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from shared import sse
from shared.wire import Json


class Expected(Struct, frozen=True):
    """What the request says of its reply."""

    request_id: str = ""
    is_translated: bool = False
    needs_output: bool = False  # False for a request that only warms a cache, or that is answered later.
    may_be_silent: bool = False  # The model may rightly choose to say nothing, as after a tool's result.


class Mender(ABC):
    """Reads one reply. A method raises `Refusal` where the reply has failed, and changes payloads in place."""

    # Runs of events that only add to the content: most of any stream.
    deltas = re.compile(rb"(?m)^(?<![^\n]\n)((?:event: [\w.]++(?<=[\w.]delta)(?<!message_delta)\ndata: \{.*\}\n\n)+)")

    def __init__(self, expected: Expected) -> None:
        self._expected = expected
        self.changes = 0  # Made to payloads so far.
        self.has_output = False
        self.is_thinking = False  # It has opened reasoning, of which it may show nothing for a long time.
        self.calls_tools = False
        self.has_stopped = False  # It has said why it stops.
        self.stop_reason = ""  # In its dialect's words. Of several choices, the last to end gives it.
        self.was_cut_short = False  # By a limit, a filter or a stop sequence, which explains a missing part.
        self.finished = False

    @abstractmethod
    def feed(self, event: sse.Event, payload: Json) -> list[sse.Event]:
        """The events that stand for this one: nearly always itself."""

    @abstractmethod
    def end(self, *, is_announced: bool) -> list[sse.Event]:
        """The closing events that the stream lacks. `is_announced` is for one that ends with `[DONE]`."""

    @abstractmethod
    def whole(self, reply: Json) -> None:
        """Read a reply that was not streamed."""

    def skim(self, run: sse.Run) -> bool:
        """Whether these deltas can pass without being taken apart. A server that was loose once is not trusted."""
        return self.has_output and not self.changes

    def _set(self, holder: Json, name: str, value: Any) -> None:
        if holder.get(name) != value:
            holder[name] = value
            self.changes += 1

    def _events(self, payloads: list[Json], event: sse.Event, given: Json, changes: int) -> list[sse.Event]:
        """The event itself, if its payload is all that is to be sent and the count of changes is as it was."""
        self.changes += len(payloads) != 1 or payloads[0] is not given
        is_as_it_came = self.changes == changes and event.name == given["type"]
        return [event] if is_as_it_came else list(map(sse.named, payloads))

    def _call_id(self, position: int) -> str:
        return "call_" + xxh3_64_hexdigest(f"{self._expected.request_id}:{position}".encode())
