"""The demo's team, and the calls that it made in the last two weeks: one to show, and one to compare it with."""

import heapq
import random
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal, NamedTuple

import msgspec

from kedge.demo import story
from kedge.replay import filler
from kedge.simulator import Reply
from shared.config.tenants import BudgetPeriod, KeyTerms
from shared.wire import Json

HOUR = 3600
DAY = 24 * HOUR
SESSIONS_BY_DAY = (2, 2, 3, 2, 2, 3, 2, 3, 2, 4, 2, 3, 4, 3)  # The last day is today.
NOTES_TOKENS = 9000  # What a real agent's instructions and a repository's notes add to the story's system prompt.
LATE_TOOL = {"name": "browser", "description": "Open a page of the staging site.", "input_schema": {"type": "object"}}
OTHER_MODEL = "simulated-next"
MIDWAY = 6


class Member(msgspec.Struct, frozen=True):
    name: str
    user: str
    tenant: str
    model: str
    repos: tuple[str, ...]
    habit: Literal["long-pauses", "clock-in-system-prompt", "adds-a-tool", "switches-model", "no-markers"]
    budget_usd: float | None = None
    budget_period: BudgetPeriod = "month"

    @property
    def key_terms(self) -> KeyTerms:
        return KeyTerms(
            tenant=self.tenant,
            name=self.name,
            tags={"user": self.user},
            budget_usd=self.budget_usd,
            budget_period=self.budget_period,
        )


_TEAM = tomllib.loads(files("kedge.demo").joinpath("team.toml").read_text(encoding="utf-8"))
MEMBERS = msgspec.convert(_TEAM["members"], list[Member])


@dataclass(frozen=True)
class Session:
    name: str
    member: Member
    repo: str
    midnight: float
    pace: float  # Below 1 today, whose work is fitted into the part of it that has passed.


class PastCall(NamedTuple):
    at: float
    session: Session
    body: Json
    reply: Reply


def past_calls(now: float) -> Iterator[PastCall]:
    """In order of time."""
    return heapq.merge(*map(_calls, _sessions(now)), key=lambda call: call.at)


def _sessions(now: float) -> Iterator[Session]:
    today = now - now % DAY
    days_ago = [ago for ago, count in enumerate(reversed(SESSIONS_BY_DAY)) for _ in range(count)]
    for index, ago in enumerate(days_ago):
        turn, position = divmod(index, len(MEMBERS))
        member = MEMBERS[position - 1]
        pace = 1 if ago else (now - today) / DAY
        repo = member.repos[turn % len(member.repos)]
        yield Session(f"{repo}-task-{len(days_ago) - index}", member, repo, today - ago * DAY, pace)


def _calls(session: Session) -> Iterator[PastCall]:
    chance = random.Random(session.name)
    habit = session.member.habit
    agent = story.Agent(session.name, chance.randint(2, 6), is_marking=habit != "no-markers")
    seconds = chance.uniform(8, 17) * HOUR
    for number, step in enumerate(story.STORY["steps"][: chance.randint(8, 12)], 1):
        is_away = habit == "long-pauses" and number % 3 == 0
        seconds += chance.uniform(400, 700) if is_away else chance.uniform(10, 60)
        body = _as_sent(agent.request(session.member.model), session, number)
        yield PastCall(session.midnight + seconds * session.pace, session, body, agent.reply_at(step))
        agent.act(step)


def _as_sent(body: Json, session: Session, number: int) -> Json:
    habit = session.member.habit
    notes = f"Notes on {session.repo}:{filler.text(NOTES_TOKENS)}"
    if habit == "clock-in-system-prompt":
        notes += f"\nThe time is 10:{number // 3 * 2:02}."
    if habit == "adds-a-tool" and number >= MIDWAY:
        body = body | {"tools": [*body["tools"], LATE_TOOL]}
    if habit == "switches-model" and number >= MIDWAY:
        body = body | {"model": OTHER_MODEL}
    return body | {"system": [{"type": "text", "text": notes}, *body["system"]]}
