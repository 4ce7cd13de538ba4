"""What a session cost and saved, from the gateway's usage."""

import contextlib
import shlex
import time
from datetime import date, timedelta
from urllib.parse import urlencode

import click

from kedge.remote import gateway_api
from kedge.remote.usage_api import dollars
from kedge.run.session import RUN_TAG, Session
from shared.usage.export import printable
from shared.usage.totals import Row

POLL_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 3
QUEUES = 2  # A record waits for the aggregator and then for the database, and its age starts again between.


class Bill:
    """Made before the agent starts. A gateway that has no usage to give neither stops the agent nor fails it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._first_day = date.today() - timedelta(2)  # The gateway's day may not be this machine's.
        self._tagged = {f"tag:{RUN_TAG}": session.tags[RUN_TAG]}
        self._before: Row | None = None
        self._refused_before = self._refusal()
        with contextlib.suppress(click.ClickException):
            self._before = self._summary()["total"]

    def text(self) -> str:
        try:
            cost = self._text()
        except click.ClickException as fault:
            cost = f"Kedge cannot say what the session cost. {fault.message}"
        refused = self._refusal()
        if refused in ({}, self._refused_before):
            return cost
        return f"{cost}\nThe gateway refused a call while the agent ran: {printable(refused['message'])}"

    def _refusal(self) -> Row:
        """The latest with this session's key."""
        try:
            return dict(gateway_api.ask(self._session.url, self._session.key, "GET", "/v1/refusal"))
        except click.ClickException:
            return {}

    def _text(self) -> str:
        is_whole = all(self._catches_up() for _ in range(QUEUES))
        late = "" if is_whole else " The gateway is still counting, so the last calls may be missing."
        total = self._summary(self._tagged)["total"]
        if total["requests"]:
            [where] = map("=".join, self._tagged.items())
            details = f"Details, while the gateway is up: kedge usage --where {shlex.quote(where)}"
            return f"Kedge: {_figures(total)}{late}\n{details}"
        if self._before is None:
            return f"Kedge: no call had this run's tag.{late}"
        others = _since(self._before, self._summary()["total"])
        if not others["requests"]:
            return f"Kedge: the gateway sent no call to a provider.{late}"
        return (
            f"Kedge: {_figures(others)}{late}\n"
            f"No call had this run's tag, so these are all the calls of tenant {self._session.caller['tenant']} "
            "while it ran."
        )

    def _catches_up(self) -> bool:
        """Waits until all that is in a queue now has left it."""
        ended = time.monotonic()
        while time.monotonic() < ended + LONGEST_WAIT_SECONDS:
            time.sleep(POLL_SECONDS)
            waited = time.monotonic() - ended
            if self._summary(self._tagged)["behind_seconds"] < waited - POLL_SECONDS / 2:
                return True
        return False

    def _summary(self, filters: dict[str, str] | None = None) -> Row:
        session = self._session
        period = f"{self._first_day}..{date.today() + timedelta(2)}"
        query = urlencode({"period": period, "tenant": session.caller["tenant"]} | (filters or {}))
        summary: Row = gateway_api.ask(session.url, session.key, "GET", f"/v1/usage/summary?{query}")
        return summary


def _since(before: Row, after: Row) -> Row:
    return {name: value - (before[name] or 0) for name, value in after.items() if isinstance(value, int | float)}


def _figures(total: Row) -> str:
    prompt = total["input_tokens"] + total["cache_read_tokens"] + total["cache_write_tokens"]
    calls = f"{total['requests']:,} call{'s' * (total['requests'] != 1)}"
    if total["failed"]:
        calls += f" ({total['failed']:,} failed)"
    sentences = [f"{calls} cost {_cost(total)}."]
    if prompt:
        sentences.append(f"The cache served {total['cache_read_tokens'] / prompt:.0%} of the input.")
    saved = round(total.get("savings_usd") or 0, 4)
    if saved:
        sentences.append(f"That is {dollars(abs(saved))} {'less' if saved > 0 else 'more'} than direct.")
    elif prompt and not total["unpriced_requests"]:
        sentences.append("Direct would have cost the same.")
    return " ".join(sentences)


def _cost(total: Row) -> str:
    cost = total.get("cost_usd")
    if cost is None or total["unpriced_requests"] == total["requests"]:
        return "an unknown amount, since the model has no price"
    if total["unpriced_requests"]:
        return f"more than {dollars(cost)}"
    return f"about {dollars(cost)}" if total["estimated_requests"] else dollars(cost)
