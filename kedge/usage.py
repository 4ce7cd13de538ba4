"""`kedge usage`: a running gateway's summary, as a table, JSON or CSV."""

import asyncio
import json
import sys
from typing import Any

import aiohttp
import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kedge import options
from shared.usage.export import UNKNOWN, printable
from shared.usage.layout import GROUPS
from shared.usage.totals import Row

TIMEOUT_SECONDS = 10
LATE_SECONDS = 10
KEY_WIDTH = 48
COLUMNS = {
    "requests": "Requests",
    "failed": "Failed",
    "input_tokens": "Fresh",
    "cache_read_tokens": "Read",
    "cache_write_tokens": "Written",
    "output_tokens": "Output",
    "hit_rate": "Hit rate",
    "cost_usd": "Cost",
    "savings_usd": "Saved",
    "collapses": "Collapses",
    "miss_cost_usd": "Miss cost",
}
# Where the terminal is narrow these go, in this order, so that no figure is ever cut short.
OPTIONAL = ("failed", "output_tokens", "collapses", "input_tokens", "cache_write_tokens", "cache_read_tokens")


@click.command()
@options.url
@options.key
@click.option("--period", default="today", help="today, yesterday, 7d, 30d, a date, or 2026-03-01..2026-03-31.")
@click.option("--group-by", type=click.Choice(GROUPS), default="shape", help="What a row stands for.")
@click.option("--tenant", help="Only this tenant. An admin key otherwise sees all.")
@click.option("--limit", type=int, default=100, help="Most models or conversations to list; the rest share a row.")
@click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", help="How to print it.")
def usage(url: str, key: str | None, form: str, **query: str | int | None) -> None:
    """Show tokens, cost, savings and cache misses."""
    given = {name: str(value) for name, value in query.items() if value is not None}
    answer = asyncio.run(_fetch(url, key, given | {"format": "csv" if form == "csv" else "json"}))
    if isinstance(answer, bytes):
        click.echo(answer, nl=False)
    elif form == "json":
        click.echo(json.dumps(answer, indent=2))
    else:
        _show(answer)


async def _fetch(url: str, key: str | None, query: dict[str, str]) -> bytes | Row:
    address = url + "/v1/usage/summary"
    headers = {"x-kedge-key": printable(key.strip())} if key else {}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as http,
            http.get(address, params=query, headers=headers, allow_redirects=False) as response,
        ):
            body = await response.read()
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise click.ClickException("--url: give an address such as http://127.0.0.1:8484.") from None
    except (aiohttp.ClientError, TimeoutError) as fault:
        reason = printable(str(fault)) or f"nothing came in {TIMEOUT_SECONDS} s"
        raise click.ClickException(f"No answer from {url} ({reason}). Start `kedge up`, or set --url.") from None
    if response.status == 401:
        raise click.ClickException("The gateway needs a valid Kedge key: pass --key, or set KEDGE_KEY.")
    if response.status == 200 and response.content_type == "text/csv":
        return body
    answer: Row = json.loads(body) if response.content_type == "application/json" else {}
    match answer:
        case {"rows": list(), "total": dict()}:
            return answer
        case {"error": {"message": str(message)}}:
            raise click.ClickException(printable(message))
    raise click.ClickException(f"{url} answered {response.status} with no usage summary. Is it Kedge's address?")


def _show(summary: Row) -> None:
    days = summary["from"] if summary["from"] == summary["to"] else f"{summary['from']} to {summary['to']}"
    period = f"{days} ({summary['timezone']})" + (f", tenant {summary['tenant']}" if summary["tenant"] else "")
    click.echo(printable(f"Usage for {period}" if summary["rows"] else f"No usage for {period}."))
    if summary["rows"]:
        columns = list(COLUMNS)
        optional = list(OPTIONAL)
        room = Console().width if sys.stdout.isatty() else sys.maxsize
        console = Console(width=1000, highlight=False)
        while optional and console.measure(_table(summary, columns)).maximum > room:
            columns.remove(optional.pop(0))
        console.print(_table(summary, columns))
        if len(columns) < len(COLUMNS):
            click.echo("Widen the terminal, or use --format csv, for more columns.")
    if unpriced := summary["total"]["unpriced_requests"]:
        click.echo(f"Requests with no known price, left out of the dollar figures: {unpriced:,}.")
    if estimated := summary["total"].get("estimated_requests"):
        click.echo(f"Requests whose price or usage is an estimate (~): {estimated:,}.")
    if summary["from"] < summary["retained_from"]:
        click.echo(printable(f"Nothing is kept from before {summary['retained_from']}."))
    if summary["behind_seconds"] > LATE_SECONDS:
        click.echo(f"These figures are {summary['behind_seconds']:,.0f} s behind. Is an aggregator running?")


def _table(summary: Row, columns: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, show_footer=True)
    table.add_column(Text(summary["group_by"].capitalize()), "Total", max_width=KEY_WIDTH, overflow="fold")
    for column in columns:
        table.add_column(COLUMNS[column], _figure(column, summary["total"]), justify="right")
    several_tenants = len({row.get("tenant") for row in summary["rows"]} - {None}) > 1
    for row in summary["rows"]:
        name = f"{row['tenant']}: {row['key']}" if several_tenants and row["tenant"] else row["key"]
        table.add_row(Text(printable(name)), *(_figure(column, row) for column in columns))
    return table


def _figure(column: str, row: Row) -> str:
    value: Any = row[column]
    if value is None:
        return UNKNOWN
    if column == "hit_rate":
        return f"{value:.1%}"
    if not column.endswith("_usd"):
        return f"{value:,}"
    dollars = f"{'-' if value < 0 else ''}${abs(value):,.{4 if 0 < abs(value) < 1 else 2}f}"
    if column != "cost_usd":
        return dollars
    at_least = ">" if row["unpriced_requests"] else ""
    about = "~" if row.get("estimated_requests") else ""
    return at_least + about + dollars
