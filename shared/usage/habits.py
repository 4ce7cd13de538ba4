"""What loses a cache, in words: what happened, and what to change."""

from typing import NamedTuple

from shared.usage.record import Miss, Record

KEEP_WARM_OFF = "keep-warm-off"
MODEL_SWITCHED = "model-switched"


class Habit(NamedTuple):
    seen: str  # A sentence without its full stop, so that a detail can follow.
    change: str | None = None
    setting: str | None = None  # The line of Kedge's config that makes the change, or makes up for the habit.
    is_priced: bool = False  # Making the change would have saved what the miss cost.


HABITS = {
    "system-changed": Habit(
        "The system prompt changed in mid-conversation",
        "Move what changes, such as a clock, from the system prompt to the end of the newest message. "
        "If it is a few lines and the client is not yours, set `mend = true` under `[cache]` in Kedge's config.",
        "cache.mend = true",
        is_priced=True,
    ),
    "tools-changed": Habit(
        "The tools changed in mid-conversation",
        "Send the same tools, with the same descriptions, from a conversation's first call to its last.",
        is_priced=True,
    ),
    MODEL_SWITCHED: Habit(
        "The model was switched in mid-conversation, and each model has its own cache",
        "Choose the model when a session starts, and switch only for a new one.",
        is_priced=True,
    ),
    "setting-changed": Habit(
        "A request setting that the cache depends on changed in mid-conversation",
        "Give that setting one value for the whole conversation.",
        is_priced=True,
    ),
    "history-edited": Habit(
        "The client changed or removed an earlier message",
        "Send earlier messages again exactly as they were, and add what is new at the end.",
        is_priced=True,
    ),
    KEEP_WARM_OFF: Habit(
        "Pauses were paid for with rewrites or the long cache lifetime, where renewing the cache costs less",
        "Set `keep_warm = true` under `[cache]` in Kedge's config. The saving is net of the renewals.",
        "cache.keep_warm = true",
    ),
    "expired": Habit(
        "The cache expired before the next call came",
        "Where pauses like this are common, `keep_warm = true` under `[cache]` renews the cache while that pays.",
    ),
    "rerouted": Habit(
        "The call went to another target, which did not have the conversation in its cache",
        "If the first target failed, look at its errors and rate limits. To stay on one, list only it for this model.",
    ),
    "below-minimum": Habit("The prompt was too short for the provider to cache"),
    "first-call": Habit("This was the conversation's first call, so none of its messages was cached yet"),
    "provider-missed": Habit("Nothing had changed, but the provider did not serve its cache"),
}
_UNKNOWN = Habit("The provider read less from its cache than the call before had left")


class Saving(NamedTuple):
    kind: str
    detail: str
    dollars: float


def sentence(kind: str, detail: str) -> str:
    seen = HABITS.get(kind, _UNKNOWN).seen
    return f"{seen} ({detail})." if detail and kind != MODEL_SWITCHED else f"{seen}."


def explained(miss: Miss) -> tuple[str, str | None]:
    """Why it happened, and what to change."""
    kind = _kind(miss)
    return sentence(kind, miss.detail), HABITS.get(kind, _UNKNOWN).change


def savings_of(record: Record) -> list[Saving]:
    """What each change would have saved on this attempt."""
    savings = [Saving(KEEP_WARM_OFF, "", record.keep_warm_usd)] if record.keep_warm_usd else []
    miss = record.miss
    if miss and miss.cost_usd and HABITS.get(_kind(miss), _UNKNOWN).is_priced:
        savings.append(Saving(_kind(miss), miss.detail, miss.cost_usd))
    return savings


def _kind(miss: Miss) -> str:
    return MODEL_SWITCHED if (miss.cause, miss.detail) == ("setting-changed", "model") else miss.cause
