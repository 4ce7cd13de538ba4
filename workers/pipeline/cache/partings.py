"""Where each call of a conversation parts from the one before, and so where the next one is likely to.

A length is a count of blocks after the tools: 0 is the tools alone, and `NOTHING` not even those.
"""

from workers.pipeline.cache import trail as trails
from workers.pipeline.cache.trail import Tail, Track, Trail
from workers.pipeline.history.blocks import PRINT_BYTES
from workers.pipeline.history.chain import History

NOTHING = -1
NO_TAIL: Tail = (0, 0)
WHOLE = "whole"
RECENT_PARTINGS = 6
RECENT_RESULTS = 16
LAST_BLOCKS = 8
RIGHT = "+"
WRONG = "-"
# In calls: how much a guess's whole record counts beside what followed results like its latest. A write that is
# missed costs more than one that is wasted, so a guess that was just right is slower to be given up.
RECORD_WEIGHT = {RIGHT: 1.0, WRONG: 0.3}


def first(history: History) -> Track:
    return Track(
        scope=trails.scope(history),
        ends=[end[:PRINT_BYTES] for end in history.chain[-LAST_BLOCKS:]],
        last_turn=history.starts[max(0, len(history.turns) - 1)],
        guesses={WHOLE: len(history.blocks)},
    )


def kept_of(last: Trail, track: Track, history: History) -> int:
    """The length of the last call's prompt that a provider could read for this one."""
    scope = trails.scope(history)
    if scope.tools != track.scope.tools:
        return NOTHING
    kept = last.blocks if last.is_extended_by(history) else _common_blocks(last, track, history)
    return kept if scope.messages == track.scope.messages else min(kept, history.head)


def following(last: Trail, track: Track, history: History, kept: int) -> Track:
    """Score the last call's guesses at how much of it would come back, and make this call's."""
    results = dict(track.results)
    for name, length in track.guesses.items():
        results[name] = (results.get(name, "") + (RIGHT if length <= kept else WRONG))[-RECENT_RESULTS:]
    lengths = [*track.lengths, kept][-RECENT_PARTINGS:]
    tails = [*track.tails, _tail(last, track, history, kept)][-RECENT_PARTINGS:]
    start = first(history)
    guesses = start.guesses | {"same start": kept, "shortest start": min(lengths)}
    for name, tail in (("same tail", tails[-1]), ("longest tail", max(tails))):
        if tail != NO_TAIL and (length := _without(history, tail)) > history.head:
            guesses[name] = length
    return Track(start.scope, start.ends, start.last_turn, guesses, results, lengths, tails)


def chances(track: Track) -> dict[int, float]:
    """For each guess, the chance that the next call, if there is one, begins with this much."""
    found: dict[int, float] = {}
    for name, length in track.guesses.items():
        found[length] = max(found.get(length, 0), _chance(track.results.get(name, "")))
    return found


def _chance(results: str) -> float:
    """Going by what followed results like the latest tells a habit that has begun from a change that came once."""
    if WRONG not in results:
        return 1
    chance = results.count(RIGHT) / len(results)
    weight = RECORD_WEIGHT[results[-1]]
    for latest in (results[-1:], results[-2:]):
        followers = [after for at, after in enumerate(results) if results.endswith(latest, 0, at)]
        chance = (followers.count(RIGHT) + weight * chance) / (len(followers) + weight)
    return chance


def _common_blocks(last: Trail, track: Track, history: History) -> int:
    for blocks, end in enumerate(reversed(track.ends)):
        length = last.blocks - blocks
        if length <= len(history.blocks) and history.end(length).startswith(end):
            return length
    system = trails.system_print(history)
    if system != last.prints.system:
        return trails.common(last.prints.system, system)
    return history.starts[trails.common(last.prints.turns, history.turn_prints)]


def _tail(last: Trail, track: Track, history: History, kept: int) -> Tail:
    """What was left out, counted from the end. A prompt that parted in its head says nothing of that."""
    if kept >= last.blocks or kept <= history.head:
        return NO_TAIL
    if kept > track.last_turn:
        return 0, last.blocks - kept
    return max(1, len(last.prints.turns) // PRINT_BYTES - history.turn_of(kept)), 0


def _without(history: History, tail: Tail) -> int:
    turns, blocks = tail
    return history.starts[max(0, len(history.turns) - turns)] - blocks
