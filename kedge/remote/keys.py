"""`kedge key`: make, list and revoke client keys."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

import click
from pydantic import ValidationError
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kedge import options
from kedge.remote import gateway_api
from shared.config.settings import describe
from shared.config.tenants import NAME_PATTERN, KeyTerms
from shared.server.access import holds_key, key_hash, new_key

SHOWN_ONCE = "The key, for the tenant `{tenant}`, is shown only this once:"
_TERMS = (
    click.argument("tenant"),
    click.option("--name", help="Whose key it is, or what it is for."),
    click.option(
        "--tag", "tags", multiple=True, metavar="NAME=VALUE", help="A tag for all its calls. Repeat for more."
    ),
    click.option("--model", "models", multiple=True, metavar="PATTERN", help="Allow only these. Repeat for more."),
    click.option("--budget-usd", type=float, help="The most that it may spend in a period."),
    click.option("--budget-period", type=click.Choice(["day", "month"]), help="A month, unless given."),
    click.option("--expires", "expires_at", metavar="WHEN", help="12h, 30d, or a date or time, by default in UTC."),
    click.option("--admin", is_flag=True, help="Let it manage keys, reload, and see every tenant's usage."),
)


def _with_terms(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_TERMS):
        command = option(command)
    return command


@click.group()
def key() -> None:
    """Make, list and revoke the keys of Kedge's clients.

    Each key belongs to a TENANT: a group, such as a team, with its own usage and limits. --name names the key itself.
    """


@key.command()
@_with_terms
def new(**given: Any) -> None:
    """Make a key for TENANT, and print the config lines that admit it.

    TENANT is the key's group, which these lines make if it is new. --name names the key itself.

    The key goes to standard error and is stored nowhere. The lines hold only its hash and go to standard output,
    so each key takes one command: kedge key new team-a >> kedge.toml
    """
    terms = _checked(given)
    secret = new_key()
    click.echo(f"{SHOWN_ONCE.format_map(terms)}\n\n  {secret}\n", err=True)
    if not given["name"]:
        click.echo("A tenant is a group of keys. This key has no name of its own: --name gives one.", err=True)
    click.echo("Put these lines at the end of the config. Then start Kedge, or reload it.", err=True)
    # TOML refuses a table that is named twice, but a list takes any number of entries.
    click.echo("\n[[keys]]")
    for name, value in (terms | {"hash": key_hash(secret)}).items():
        click.echo(f"{name} = {_as_toml(value)}")


@key.command()
@_with_terms
@options.url
@options.key
def create(url: str, key: str | None, **given: Any) -> None:
    """Make a key for TENANT in a running gateway.

    TENANT is a group that the config has. The key works at once, and the config does not change.
    Only the key goes to standard output.
    """
    if not given["name"]:
        raise click.UsageError("Give --name, to say whose key it is.")
    made = gateway_api.ask(url, key, "POST", "/v1/keys", _checked(given))
    click.echo(" ".join(filter(None, [f"Made {made['id']}.", made["warning"], SHOWN_ONCE.format_map(made)])), err=True)
    click.echo(made["key"])


@key.command("list")
@options.url
@options.key
@click.option("--revoked", is_flag=True, help="List revoked keys too.")
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table", help="How to print it.")
def list_keys(url: str, key: str | None, revoked: bool, form: str) -> None:
    """List a running gateway's keys, and what is left of their budgets."""
    listed = gateway_api.ask(url, key, "GET", "/v1/keys" + "?revoked=true" * revoked)["data"]
    if form == "json":
        return click.echo(json.dumps({"data": listed}, indent=2))
    budgets = {each["key"]: each for each in gateway_api.ask(url, key, "GET", "/v1/budgets")["data"]}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in ("Id", "Tenant", "Name", "Status", "Budget left", "Tags"):
        table.add_column(title, no_wrap=title == "Id", overflow="fold")
    for each in listed:
        table.add_row(*map(Text, _cells(each, budgets.get(each["id"]))))
    return Console().print(table)


@key.command()
@click.argument("key_id", metavar="ID")
@options.url
@options.key
def revoke(key_id: str, url: str, key: str | None) -> None:
    """Revoke a key that `create` made. It stops on every edge within 2 s."""
    if holds_key(key_id):
        raise click.UsageError("Give the key's id, from `kedge key list`, and not the key.")
    revoked = gateway_api.ask(url, key, "DELETE", f"/v1/keys/{quote(key_id, safe='')}")
    click.echo(f"Revoked {revoked['id']} ({revoked['name']}).")


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    """The terms that the options state, as JSON."""
    if not re.fullmatch(NAME_PATTERN, given["tenant"]):
        raise click.BadParameter("use 1 to 64 letters, digits, '_', '.' or '-'.", param_hint="TENANT")
    stated = {name: value for name, value in given.items() if value not in (None, ())}
    stated["tags"] = {name: value for name, _, value in (tag.partition("=") for tag in given["tags"])}
    if lasts := re.fullmatch(r"([0-9]{1,5})([hd])", given["expires_at"] or ""):
        hours = int(lasts[1]) * (24 if lasts[2] == "d" else 1)
        stated["expires_at"] = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=hours)
    try:
        terms = KeyTerms.model_validate(stated)
    except ValidationError as fault:
        raise click.UsageError(describe(fault)) from None
    if terms.has_ended:
        raise click.BadParameter("give 12h, 30d, or a date or time in the future.", param_hint="--expires")
    return terms.model_dump(mode="json", exclude_defaults=True)


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_as_toml(name)} = {_as_toml(item)}" for name, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _cells(key: dict[str, Any], budget: dict[str, Any] | None) -> list[str]:
    status = [key["status"], "admin" * key["admin"], "in config" * (key["source"] == "config")]
    if key["expires_at"] and key["status"] == "active":
        status.append(f"until {key['expires_at'][:10]}")
    left = f"${budget['left_usd']:.2f} of ${budget['budget_usd']:g} a {budget['period']}" if budget else ""
    tags = " ".join(f"{name}={value}" for name, value in key["tags"].items())
    return [key["id"], key["tenant"], key["name"], ", ".join(filter(None, status)), left, tags]
