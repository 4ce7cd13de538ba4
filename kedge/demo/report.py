"""What the demo prints. Every figure comes from the usage API, as the dashboard's do."""

import asyncio
import textwrap

import aiohttp
import click
from rich import box
from rich.console import Console
from rich.table import Table

from kedge.demo import outage, team
from kedge.processes.supervisor import TICK_SECONDS
from kedge.remote.usage_api import dollars
from shared.usage.totals import Row

WIDTH = 88
PERIOD = "7d"
COUNTING_SECONDS = 60
OUTAGE = f"""\
An agent mends a rounding fault. Its first provider is down for calls {outage.DOWN_FOR[0]} to {outage.DOWN_FOR[-1]}.
Each provider's cache holds, since Kedge sends it exactly what it was sent before."""
SAVING = """\
The team spent {spent}. Kedge saved {saved}: {share:.1%} less than {direct}, its estimate for the same calls sent \
directly to the same provider, uncompressed, with the client's own cache markers. Compression is at `dedupe`, which \
is opt-in."""
SIMULATED = """\
Both providers are simulated, with example prices, and the team's calls are scripted. For what Kedge would save on \
your own conversations, run `kedge replay`."""


async def show(http: aiohttp.ClientSession) -> None:
    calls = await _counted_calls(http)
    people = await _get(http, "summary", group_by="tag:user")
    advice = await _get(http, "advice", limit="1")
    click.echo(f"\n{OUTAGE}\n")
    _print_calls([call for call in calls if call["outcome"] == "ok"])
    click.echo("\nA simulated team's last 7 days, through the same gateway:\n")
    _print_people(people["rows"])
    _say(_saving(people["total"]))
    for row in advice["rows"]:
        _say(f"The top advice would save {_money(row, 'savings_usd')} more. {row['text']}")
    _say(SIMULATED)


async def _get(http: aiohttp.ClientSession, route: str, **query: str) -> Row:
    async with http.get(f"/v1/usage/{route}", params={"period": PERIOD} | query) as response:
        answer: Row = await response.json()
    if "error" in answer:
        raise click.ClickException(answer["error"]["message"])
    return answer


async def _counted_calls(http: aiohttp.ClientSession) -> list[Row]:
    """Records are counted in order, and the request for a title was the last."""
    for _ in range(round(COUNTING_SECONDS / TICK_SECONDS)):
        calls: list[Row] = (await _get(http, "calls", session=outage.SESSION))["rows"]
        if any(call["shape"] == "no-tools" for call in calls):
            return calls
        await asyncio.sleep(TICK_SECONDS)
    raise click.ClickException("The aggregator did not count the demo's calls.")


def _print_calls(calls: list[Row]) -> None:
    table = _table(["Call", "Simulated provider"], ["Prompt", "Cached", "Cost", "Direct"])
    for number, call in enumerate(calls, 1):
        cached = call["cache_read_tokens"]
        prompt = cached + call["cache_write_tokens"] + call["input_tokens"]
        costs = map(dollars, (call["cost_usd"], call["baseline_usd"]))
        table.add_row(f"{number:2} {call['shape']}", call["provider"], f"{prompt:,}", f"{cached:,}", *costs)
    Console(width=WIDTH, highlight=False).print(table)


def _print_people(rows: list[Row]) -> None:
    table = _table(["User", "Scripted habit"], ["Hit rate", "Spent", "Saved", "Lost to misses"])
    habits = {member.user: member.habit.replace("-", " ") for member in team.MEMBERS}
    for row in rows:
        sums = (_money(row, figure) for figure in ("cost_usd", "savings_usd", "miss_cost_usd"))
        table.add_row(row["key"], habits.get(row["key"], "the calls above"), f"{row['hit_rate']:.1%}", *sums)
    Console(width=WIDTH, highlight=False).print(table)


def _table(words: list[str], figures: list[str]) -> Table:
    table = Table(*words, box=box.SIMPLE, show_edge=False, pad_edge=False)
    for heading in figures:
        table.add_column(heading, justify="right")
    return table


def _saving(total: Row) -> str:
    saving = SAVING.format(
        spent=_money(total, "cost_usd"),
        saved=_money(total, "savings_usd"),
        share=total["savings_usd"] / total["baseline_usd"],
        direct=_money(total, "baseline_usd"),
    )
    return f"{saving} A ~ marks a figure that holds an estimated price." if total["estimated_requests"] else saving


def _money(row: Row, figure: str) -> str:
    about = "~" if row["estimated_requests"] else ""
    sign = "-" if row[figure] < 0 else ""
    return f"{about}{sign}${abs(row[figure]):,.2f}"


def _say(paragraph: str) -> None:
    click.echo("\n" + textwrap.fill(paragraph, WIDTH, break_on_hyphens=False))
