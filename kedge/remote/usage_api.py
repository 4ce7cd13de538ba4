"""What `kedge usage` and `kedge advice` share: their options, the request, and how figures are worded."""

import json
from collections.abc import Mapping
from functools import partial

import click

from kedge.remote import gateway_api
from shared.usage import fields
from shared.usage.export import printable
from shared.usage.totals import Row

TIMEOUT_SECONDS = 45  # Longer than the gateway waits for its database.


def _as_filters(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[tuple[str, str]]:
    parts = [each.partition("=") for each in given]
    if not all(equals and fields.is_field(name.strip()) for name, equals, _ in parts):
        raise click.BadParameter(f"give FIELD=VALUE, as in tag:repo=api. The fields are {fields.CHOICES}.")
    return [(name.strip(), value.strip()) for name, _, value in parts]


period = partial(
    click.option,
    "--period",
    help="today, yesterday, 7d, 30d, 90d, this- or last-week or -month, a date, or 2026-03-01..2026-03-31.",
)
tenant = click.option("--tenant", help="Only this tenant. An admin key otherwise sees all.")
where = click.option(
    "--where", multiple=True, metavar="FIELD=VALUE", callback=_as_filters, help="Only these calls, as in tag:repo=api."
)
form = click.option(
    "--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", help="How to print it."
)


def for_table(
    url: str, key: str | None, route: str, form: str, where: list[tuple[str, str]], query: Mapping[str, object]
) -> Row | None:
    """The answer, if it is to be shown as a table. In any other form it is printed here."""
    given = [(name, str(value)) for name, value in query.items() if value is not None]
    answer = _fetch(url, key, route, [*given, *where, ("format", "csv" if form == "csv" else "json")])
    if isinstance(answer, bytes):
        click.echo(answer, nl=False)
    elif form == "json":
        click.echo(json.dumps(answer, indent=2))
    else:
        return answer
    return None


def days(period: Row) -> str:
    return printable(period["from"] if period["from"] == period["to"] else f"{period['from']} to {period['to']}")


def view(answer: Row) -> str:
    filters = {"tenant": answer["tenant"]} | answer.get("filters", {})
    named = [f"{name} {value}" for name, value in filters.items() if value is not None]
    return printable(", ".join([f"{days(answer)} ({answer['timezone']})", *named]))


def dollars(value: float) -> str:
    return f"{'-' if value < 0 else ''}${abs(value):,.{4 if 0 < abs(value) < 1 else 2}f}"


def say_what_is_kept(answer: Row) -> None:
    if min(answer["from"], answer.get("compare", answer)["from"]) < answer["retained_from"]:
        click.echo(printable(f"Nothing is kept from before {answer['retained_from']}."))


def _fetch(url: str, key: str | None, route: str, query: list[tuple[str, str]]) -> bytes | Row:
    answer: bytes | Row = gateway_api.ask(url, key, "GET", f"/v1/usage/{route}", query=query, seconds=TIMEOUT_SECONDS)
    match answer:
        case bytes() | {"rows": list(), "retained_from": str()}:
            return answer
    raise gateway_api.not_kedge(url, 200)
