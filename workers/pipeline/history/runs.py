"""Work on every turn of a history, remembered for runs of turns, so that a long one costs few look-ups."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from workers.pipeline.history.part import Part

Result = TypeVar("Result")
Rules = TypeVar("Rules", bound=Hashable)

RUN_TURNS = 32
RESTLESS_TURNS = 3  # Clients move their markers among this many of the last turns.


def by_runs(
    turns: Sequence[Part],
    first: int,
    work: Callable[[Sequence[Part], int, Rules], Result],
    rules: Rules,
    *,
    instead_of: Callable[..., Any],
) -> Iterator[Result]:
    """`work(run, index of its start, rules)` for each run from `first` on.

    Once a run can change no more, its result is kept `instead_of` what that function derived from each of its turns.
    """
    for start in range(first, len(turns), RUN_TURNS):
        run = turns[start : start + RUN_TURNS]
        if start + RUN_TURNS + RESTLESS_TURNS <= len(turns):
            yield run[-1].derive(_settled, work, instead_of, start, rules, *run[:-1])
        else:
            yield work(run, start, rules)


def _settled(
    last: Part, work: Callable[..., Result], instead_of: Callable[..., Any], start: int, rules: Any, *earlier: Part
) -> Result:
    run = (*earlier, last)
    result = work(run, start, rules)
    for turn in run:
        turn.forget(instead_of)
    return result
