"""How much of a prompt is likely to be sent again, and so is worth the price of a write.

A conversation's later calls go by where its own calls parted (`partings`). Its first call goes by what came back of
other calls with the same head (`sightings`).
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from workers.pipeline.cache import partings, sightings
from workers.pipeline.cache.partings import NOTHING
from workers.pipeline.cache.sightings import Seen, Sightings
from workers.pipeline.cache.trail import Track, Trail
from workers.pipeline.history.chain import History
from workers.pipeline.target import Rates

# Chances before there is any evidence.
LIKELY = 0.7
UNLIKELY = 0.1
ALMOST_SURE = 0.9

PRIOR_WEIGHT = 0.3  # In calls: so little that one write which nothing reads ends the benefit of the doubt,
MOST_EXTRA_WEIGHT = 8  # unless what a call risks is small beside what it reads.
WATCHED_CALLS = 4  # Some programs always stop after a few calls. A longer conversation is expected to go on.
MOST_LATE_CALLS = 4  # In a row. Fewer are pauses; so many are a schedule that no cache outlasts.
HIGHEST_BAR = 0.6  # A long write pays only over several reads, which a habit this steady will bring.
SAFER_BY = 0.1


class Outlook(Struct, frozen=True):
    chances: Mapping[int, float] = {}  # That a prefix is sent again, by its length.
    track: Track | None = None  # For the call's trail.
    notes: Mapping[str, str] = {}  # To leave under the digests of its prefixes.
    awaited: str = ""  # To count when the conversation goes on, or has waited too long to.


def foresee(history: History, last: Trail | None, found: Sightings, *, is_late: bool) -> Outlook:
    """`is_late` says that no cache lasts as long as this call took to follow the last."""
    if not last:
        lengths = list(found.seen)
        return Outlook(_shared(history, found, lengths), partings.first(history), _notes(history, found, lengths))
    late = last.track.late + 1 if last.track and is_late else 0
    track = replace(_track(history, last, found), late=late)
    label = f"call {last.calls + 1}"
    is_watched = last.calls < WATCHED_CALLS and bool(found.seen)
    goes_on = found.chance(label, ALMOST_SURE, _weight(history, history.asked)) if is_watched else 1
    if late >= MOST_LATE_CALLS:
        goes_on = 0
    in_head = [length for length, seen in found.seen.items() if length <= history.head and seen != "new"]
    chances = _shared(history, found, in_head)
    for length, chance in partings.chances(track).items():
        chances[length] = max(chances.get(length, 0), min(chance, goes_on))
    has_parted = bool(track.lengths) and track.lengths[-1] < last.blocks
    notes = _notes(history, found, in_head) if has_parted else {}
    return Outlook(chances, track, notes, found.note(label) if is_watched else "")


def is_settled(history: History, last: Trail) -> bool:
    """This call and those before it have each kept all of the last, so other calls' prefixes can tell it nothing."""
    track = last.track
    if not track or not track.lengths or partings.WRONG in track.results.get(partings.WHOLE, ""):
        return False
    return partings.kept_of(last, track, history) == last.blocks


def worth_writing(outlook: Outlook, rates: Rates, *, long: bool) -> list[int]:
    """The longest prefix that is expected to pay for its write, and then shorter ones that are safer."""
    premium = (rates.write_long if long else rates.write) - rates.input
    saving = rates.input - rates.read
    bar = min(HIGHEST_BAR, premium / saving) if saving > 0 else HIGHEST_BAR
    lengths = []
    for length, chance in sorted(outlook.chances.items(), reverse=True):
        if chance >= bar:
            lengths.append(length)
            bar = chance + SAFER_BY
    return lengths or [NOTHING]


def _track(history: History, last: Trail, found: Sightings) -> Track:
    if not last.track:
        return partings.first(history)
    if last.had_tools and history.shape == "no-tools":  # That is no habit: such a call can get its tools back.
        return partings.following(last, last.track, history, last.blocks)
    # Calls that take turns, under two models or system prompts, each read what an earlier one than the last left.
    shared = [length for length, seen in found.seen.items() if seen != "new" and length <= history.asked]
    kept = max([partings.kept_of(last, last.track, history), *shared])
    return partings.following(last, last.track, history, kept)


def _shared(history: History, found: Sightings, lengths: list[int]) -> dict[int, float]:
    """A prefix that was worth writing when it was new is there to be read now."""
    expects_more = history.shape == "with-tools" and not sightings.forced_tool(history)
    chances: dict[int, float] = {}
    for length in lengths:
        is_head = length <= history.head
        prior = LIKELY if is_head or expects_more else UNLIKELY
        weight = _weight(history, history.head) if expects_more and not is_head else PRIOR_WEIGHT
        chance = found.chance(sightings.label(history, length, "new"), prior, weight)
        if _seen(history, found, length) != "new":
            chance = max(chance, found.chance(sightings.label(history, length, "again"), ALMOST_SURE, PRIOR_WEIGHT))
        chances[length] = min(chance, chances.get(history.head, 1))
    return chances


def _seen(history: History, found: Sightings, length: int) -> Seen:
    is_retry = length == len(history.blocks) and found.seen[length] == "pending"
    return "new" if is_retry else found.seen[length]


def _weight(history: History, settled: int) -> float:
    known = history.size(settled)
    return PRIOR_WEIGHT + min(MOST_EXTRA_WEIGHT, known // max(1, history.tokens - known))


def _notes(history: History, found: Sightings, lengths: list[int]) -> dict[str, str]:
    """Of the calls that run at once, only the first leaves a label, since one return can count for only one."""
    return {
        found.digests[length]: found.note(sightings.label(history, length, seen))
        for length in lengths
        if (seen := found.seen[length]) != "pending"
    }
