"""The fields by which usage is grouped and filtered, and a call's value in each."""

import re
from dataclasses import dataclass
from datetime import date, datetime, tzinfo

from shared.config.tags import TAG_NAME
from shared.usage import layout

TAG = "tag:"
NAMES = (*layout.GROUPS, "target_model", "key", "session")
CHOICES = f"{', '.join(NAMES)} or {TAG}NAME"
TIMES = ("day", "hour")
NOT_SET = "(none)"  # The value of a key, session or tag that a call did not have.
NO_MISS = "none"
LONGEST_VALUE = 256
JOINT = "\0"  # Between the two values in a row's key. No value holds it.


@dataclass(frozen=True)
class Selection:
    """The calls of some days that have all of some values."""

    days: list[date]
    filters: dict[str, str]

    @property
    def scope(self) -> str:
        return self.filters.get("tenant", layout.EVERYONE)

    def of_tenant(self) -> "Selection":
        """Without its other filters."""
        return Selection(self.days, {name: value for name, value in self.filters.items() if name == "tenant"})

    def filters_only(self, *names: str) -> bool:
        return self.filters.keys() <= set(names)


def is_field(name: str) -> bool:
    return name in NAMES or bool(re.fullmatch(TAG + TAG_NAME.pattern, name))


def storable(text: str) -> str:
    """Postgres refuses a NUL in text, and an index entry of more than a few thousand bytes."""
    return text[:LONGEST_VALUE].replace("\0", "\ufffd").encode(errors="replace").decode()


def values_of(call: layout.StoredAttempt, zone: tzinfo) -> dict[str, str]:
    minute = datetime.fromtimestamp(call.at, zone).isoformat(timespec="minutes")  # As in 2026-03-01T09:41+01:00.
    return {
        "shape": call.shape,
        "model": call.model,
        "target_model": call.target_model,
        "provider": call.provider,
        "tenant": call.tenant,
        "conversation": call.conversation,
        "cause": call.miss.cause if call.miss else NO_MISS,
        "day": minute[:10],
        "hour": f"{minute[:14]}00{minute[16:]}",
        "key": call.key or NOT_SET,
        "session": call.session or NOT_SET,
    } | {TAG + name: value for name, value in call.tags.items()}
