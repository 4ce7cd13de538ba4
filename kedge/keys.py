"""`kedge key`: make client keys."""

import json

import click
from pydantic import TypeAdapter, ValidationError

from shared.config.settings import Name
from shared.server.access import key_hash, new_key


@click.group()
def key() -> None:
    """Make keys for Kedge's clients."""


@key.command()
@click.argument("tenant")
@click.option("--admin", is_flag=True, help="Let this tenant's keys see every tenant's usage and metrics.")
def new(tenant: str, admin: bool) -> None:
    """Make a key for TENANT, and print the config lines that admit it.

    The key goes to standard error and is stored nowhere. The lines hold only its hash and go to standard output,
    so a new tenant takes one command: kedge key new team-a >> kedge.toml
    """
    try:
        TypeAdapter(Name).validate_python(tenant)
    except ValidationError:
        raise click.BadParameter("use 1 to 64 letters, digits, '_', '.' or '-'.", param_hint="TENANT") from None
    secret = new_key()
    click.echo(f"The key, which is shown only this once:\n\n  {secret}\n", err=True)
    click.echo("Put these lines in the config, or add the hash to the tenant's keys. Then restart Kedge.", err=True)
    click.echo(f"\n[tenants.{json.dumps(tenant) if '.' in tenant else tenant}]")
    click.echo(f'keys = ["{key_hash(secret)}"]')
    if admin:
        click.echo("admin = true")
