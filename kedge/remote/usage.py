"""`kedge usage`: a running gateway's summary, as a table, JSON or CSV."""

import sys
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kedge import options
from kedge.remote import usage_api
from shared.usage import fields
from shared.usage.export import UNKNOWN, printable
from shared.usage.totals import Row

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
@usage_api.period(default="today")
@click.option("--group-by", default="shape", metavar="FIELD[,FIELD]", help=f"One or two of {fields.CHOICES}.")
@usage_api.tenant
@usage_api.where
@click.option("--compare", metavar="PERIOD", help="Show the cost beside that of this period, or of the `previous`.")
@click.option("--limit", type=int, help="Most rows to list, where clients can make any number; the rest share a row.")
@usage_api.form
def usage(url: str, key: str | None, form: str, where: list[tuple[str, str]], **query: str | int | None) -> None:
    """Show tokens, cost, savings and cache misses.

    Of the prompt's tokens, Read came from the cache, Written went into it, and Fresh did neither. Collapses are the
    requests that lost cached tokens, and Miss cost is what that added to the bill.
    """
    if answer := usage_api.for_table(url, key, "summary", form, where, query):
        _show(answer)


def _show(summary: Row) -> None:
    view = usage_api.view(summary)
    click.echo(f"Usage for {view}" if summary["rows"] else f"No usage for {view}.")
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
    _say_what_to_know(summary)


def _say_what_to_know(summary: Row) -> None:
    if summary["rows"] and summary["group_by"] == "model":
        click.echo("Model is the name that was asked for. --group-by model,target_model adds the one that is priced.")
    if "compare" in summary:
        click.echo(f"Before: the cost in {usage_api.days(summary['compare'])}.")
    if unpriced := summary["total"]["unpriced_requests"]:
        click.echo(f"Requests with no known price, left out of the dollar figures: {unpriced:,}.")
    if estimated := summary["total"].get("estimated_requests"):
        click.echo(f"Requests whose price or usage is an estimate (~): {estimated:,}.")
    if unlabelled := summary.get("unlabelled_requests"):
        click.echo(f"Requests from before the database, which no filter finds: {unlabelled:,}.")
    usage_api.say_what_is_kept(summary)
    if summary["behind_seconds"] > LATE_SECONDS:
        click.echo(
            f"These figures are {summary['behind_seconds']:,.0f} s behind. Are the aggregator and its database up?"
        )


def _table(summary: Row, columns: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, show_footer=True)
    groups = summary["group_by"].split(",")
    for group, footer in zip(groups, ("Total", ""), strict=False):
        title = printable(group.removeprefix(fields.TAG).replace("_", " ").capitalize())
        table.add_column(Text(title), footer, max_width=KEY_WIDTH, overflow="fold")
    for title, footer in _figures(summary["total"], columns).items():
        table.add_column(title, footer, justify="right")
    several_tenants = len({row.get("tenant") for row in summary["rows"]} - {None}) > 1
    for row in summary["rows"]:
        names = dict(zip(groups, row["key"] if len(groups) > 1 else [row["key"]], strict=True))
        if several_tenants and row["tenant"]:
            names["conversation"] = f"{row['tenant']}: {names['conversation']}"
        if row.get("key_name"):
            names["key"] = f"{row['key_name']} ({names['key']})"
        table.add_row(*(Text(printable(name)) for name in names.values()), *_figures(row, columns).values())
    return table


def _figures(row: Row, columns: list[str]) -> dict[str, str]:
    """By their titles."""
    figures = {}
    for column in columns:
        figures[COLUMNS[column]] = _figure(column, row)
        if column == "cost_usd" and "previous" in row:
            figures["Before"] = _figure(column, row["previous"]) if row["previous"] else UNKNOWN
    return figures


def _figure(column: str, row: Row) -> str:
    value: Any = row[column]
    if value is None:
        return UNKNOWN
    if column == "hit_rate":
        return f"{value:.1%}"
    if not column.endswith("_usd"):
        return f"{value:,}"
    dollars = usage_api.dollars(value)
    if column != "cost_usd":
        return dollars
    at_least = ">" if row["unpriced_requests"] else ""
    about = "~" if row.get("estimated_requests") else ""
    return at_least + about + dollars
