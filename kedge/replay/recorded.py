"""A recorded call, whatever kind of file it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from shared.dialects import DialectName
from shared.usage.record import Tokens
from shared.wire import Json


def _with_zone(time: datetime) -> datetime:
    time = time.replace(tzinfo=time.tzinfo or UTC)
    if not 1970 <= time.year < 2200:
        raise ValueError("the year must be from 1970 to 2199")
    return time


Time = Annotated[datetime, AfterValidator(_with_zone)]
Count = Annotated[int, Field(ge=0, le=10**7)]


class Place(NamedTuple):
    file: str
    line: int


@dataclass
class Recorded:
    place: Place
    at: float
    dialect: DialectName
    body: Callable[[], Json]  # Built when it is played: a transcript's requests together are far larger than it.
    output_tokens: int
    calls_tool: bool  # Whether its reply did. Kedge expects other gaps after a tool call than after an answer.
    id: str = ""  # Of its reply, if that is known.
    usage: Tokens | None = None  # As the real provider reported it.


@dataclass
class Notes:
    skipped: dict[Place, str] = field(default_factory=dict)  # With the reason.
    assumed: set[str] = field(default_factory=set)
