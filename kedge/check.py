"""`kedge check`: find what would stop a process from working, and say how to mend it."""

import time
from pathlib import Path
from typing import Any, cast

import click
import redis

from kedge import options
from kedge.private_redis import OLDEST_VERSION
from shared.config import thrift
from shared.config.settings import Config, ConfigError, load

CONNECT_SECONDS = 2.0  # Long enough for a Redis that was started at the same moment.


@click.command()
@options.config
@options.redis(help="A Redis to check as well.")
@click.option("--volatile", is_flag=True, hidden=True)
def check(config_path: Path | None, redis_url: str | None, volatile: bool) -> None:
    """Check a config and a Redis, and start nothing.

    The variables that `api_key_env` names must be set, as they must for a worker.
    """
    config = checked_config(config_path, needs_provider_keys=True)
    if redis_url:
        check_redis(redis_url)
    click.echo("No fault found.")
    click.echo(thrift.savings(config.cache, config.compression, "off" if volatile else "safe"))


def checked_config(path: Path | None, *, needs_provider_keys: bool) -> Config:
    try:
        return load(path, needs_provider_keys=needs_provider_keys)
    except ConfigError as fault:
        raise click.ClickException(f"Correct the config: {fault}") from None


def check_redis(url: str) -> None:
    info = _info(url)
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise click.ClickException(
            f"This Redis evicts keys ({policy}), so it could lose what providers were sent. "
            "Set `maxmemory-policy noeviction` in its config."
        )
    if tuple(map(int, str(info["redis_version"]).split(".")[:2])) < OLDEST_VERSION:
        raise click.ClickException(f"This Redis is version {info['redis_version']}. Use {OLDEST_VERSION[0]} or later.")
    if info.get("cluster_enabled"):
        raise click.ClickException("This Redis is a cluster. Use one with cluster mode off.")


def _info(url: str) -> dict[str, Any]:
    """No message here quotes the URL or a fault in parsing it, since either may hold the password."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            with redis.Redis.from_url(url, socket_timeout=CONNECT_SECONDS) as client:
                return cast(dict[str, Any], client.info())
        except (ValueError, TypeError):
            raise click.ClickException(
                "The Redis URL cannot be read. Write redis://:PASSWORD@HOST:PORT, rediss://... for TLS, "
                "or unix:///PATH, and percent-encode the password."
            ) from None
        except redis.AuthenticationError:
            raise click.ClickException(
                "Redis wants another password. Put it in KEDGE_REDIS_URL, as in redis://:PASSWORD@HOST:PORT."
            ) from None
        except redis.RedisError as fault:
            if time.monotonic() > deadline:
                raise click.ClickException(
                    f"Cannot use Redis: {fault}\nStart it, or correct --redis or KEDGE_REDIS_URL."
                ) from None
            time.sleep(0.1)
