"""`kedge import litellm`: a Kedge config from a LiteLLM proxy's."""

import os
from pathlib import Path

import click
import tomli_w
from pydantic import ValidationError

from kedge.litellm import source
from kedge.litellm.convert import convert
from kedge.litellm.report import Report
from kedge.litellm.source import NotCarried
from shared.config import clouds
from shared.config.settings import Config, describe


@click.group("import")
def import_config() -> None:
    """Print a Kedge config that does what another gateway's does."""


@import_config.command()
@click.argument("path", metavar="CONFIG.YAML", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def litellm(path: Path) -> None:
    """Convert a LiteLLM proxy's config: kedge import litellm config.yaml > kedge.toml

    What could not be carried over is listed on standard error. Run it with the variables that LiteLLM has, since
    addresses and regions that come from os.environ/ are filled in. Providers' keys stay in their variables.
    """
    report = Report()
    try:
        read = source.read(path)
    except NotCarried as fault:
        raise click.ClickException(f"{fault}.") from None
    try:
        tables = convert(read, os.environ, report)
        config = Config.model_validate(tables)
        text = tomli_w.dumps(tables).encode()
    except ValidationError as fault:
        raise click.ClickException(f"{path}: {describe(fault)}.") from None
    except (NotCarried, TypeError, UnicodeError) as fault:  # TOML has no null, and no half of a surrogate pair.
        raise click.ClickException(f"{path}: {fault}.") from None
    if not config.models:
        raise click.ClickException(f"No model could be carried over.\n\n{report.text()}")
    for name, provider in config.providers.items():
        if extra := clouds.missing_extra(provider, has_key=bool(provider.api_key or provider.api_key_env)):
            report.changed(f"Install an extra: pip install 'kedge-gateway[{extra}]'", name)
    click.echo(text, nl=False)
    click.echo(f"Model names carried over: {len(config.models)}.\n\n{report.text()}", err=True)
