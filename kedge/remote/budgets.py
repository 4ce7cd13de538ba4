"""`kedge budgets`: what is spent and left of each budget."""

import json

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kedge import options
from kedge.remote import gateway_api


@click.command()
@options.url
@options.key
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table", help="How to print it.")
def budgets(url: str, key: str | None, form: str) -> None:
    """Show what is spent and left of each budget, and when it resets."""
    answer = gateway_api.ask(url, key, "GET", "/v1/budgets")
    if form == "json":
        return click.echo(json.dumps(answer, indent=2))
    if not answer["data"]:
        return click.echo("No budget is set. Give a tenant `budget_usd` in the config, or a key --budget-usd.")
    table = Table("Tenant", "Key", "Budget", "Spent", "Left", "Resets", box=box.SIMPLE_HEAD, show_edge=False)
    for each in answer["data"]:
        owner = (each["tenant"], each["key_name"] or each["key"] or "(all)")
        sums = (
            f"${each['budget_usd']:,.2f} a {each['period']}",
            f"${each['spent_usd']:,.2f}",
            f"${each['left_usd']:,.2f}",
        )
        table.add_row(*map(Text, (*owner, *sums, each["resets_at"][:10])))
    return Console().print(table)
