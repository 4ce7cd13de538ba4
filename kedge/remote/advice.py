"""`kedge advice`: what to change, by what it would have saved."""

import textwrap

import click

from kedge import options
from kedge.remote import usage_api
from shared.usage.export import printable
from shared.usage.totals import Row

WIDTH = 100
INDENT = " " * 12


@click.command()
@options.url
@options.key
@usage_api.period(default="7d")
@usage_api.tenant
@usage_api.where
@click.option("--limit", type=int, default=20, help="Most rows to list.")
@usage_api.form
def advice(url: str, key: str | None, form: str, where: list[tuple[str, str]], **query: str | int | None) -> None:
    """Show what to change, ranked by the dollars that it would have saved."""
    if answer := usage_api.for_table(url, key, "advice", form, where, query):
        _show(answer)


def _show(answer: Row) -> None:
    view = usage_api.view(answer)
    click.echo(f"What changes would have saved in {view}" if answer["rows"] else f"Nothing to change for {view}.")
    for row in answer["rows"]:
        saving = ("~" if row["estimated_requests"] else "") + usage_api.dollars(row["savings_usd"])
        seen = f"{row['seen']} Calls: {row['requests']:,}, for {row['whom']}."
        click.echo("\n" + _wrapped(seen, first=f"{saving:>10}  "))
        click.echo(_wrapped(row["change"], first=INDENT))
    if answer["cut"]:
        click.echo(f"\nSmaller rows that a higher --limit would list: {answer['cut']:,}.")
    if any(row["estimated_requests"] for row in answer["rows"]):
        click.echo("\nA saving marked ~ rests on an estimated price or usage.")
    usage_api.say_what_is_kept(answer)


def _wrapped(text: str, first: str) -> str:
    return textwrap.fill(printable(text), WIDTH, initial_indent=first, subsequent_indent=INDENT)
