"""The options that several commands share, and the variables that stand for them."""

from functools import partial
from pathlib import Path

import click

from_environment = partial(click.option, show_envvar=True)

config = from_environment(
    "--config",
    "config_path",
    envvar="KEDGE_CONFIG",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TOML config. With none, each call goes to its dialect's vendor with the caller's key.",
)
host = from_environment(
    "--host",
    envvar="KEDGE_HOST",
    default="127.0.0.1",
    help="The address to listen on. Any but loopback needs client keys: see `kedge key new`.",
)
port = partial(click.option, "--port", type=click.IntRange(1, 65535), metavar="PORT")
edge_port = port(envvar=["KEDGE_PORT", "PORT"], show_envvar=True, default=8484, help="The port for clients.")
redis = partial(from_environment, "--redis", "redis_url", envvar="KEDGE_REDIS_URL", metavar="URL")


def _as_origin(_context: click.Context, _option: click.Parameter, url: str) -> str:
    """People paste a client's base URL, or leave the scheme out."""
    return (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")


url = from_environment(
    "--url", envvar="KEDGE_URL", default="http://127.0.0.1:8484", callback=_as_origin, help="The gateway's address."
)
key = from_environment("--key", envvar="KEDGE_KEY", help="Your Kedge key, if the gateway has client keys.")
