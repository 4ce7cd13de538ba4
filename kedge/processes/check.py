"""`kedge check`: find what would stop a process from working, and say how to mend it."""

import asyncio
import logging
import time
from pathlib import Path
from typing import Any

import click
import redis
from redis.asyncio import Redis
from redis.asyncio.sentinel import MasterNotFoundError

from kedge import options
from kedge.processes.config_source import configured
from kedge.processes.private_redis import OLDEST_VERSION
from shared.config import thrift
from shared.config.clouds import CLOUDS
from shared.config.providers import CloudName, Provider
from shared.config.settings import Config, ConfigError, key_of
from shared.redis import address, faults, keys

SENTINEL_URL = "redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/NAME"
CONNECT_SECONDS = 2.0  # Long enough for a Redis that was started at the same moment.


@click.command()
@options.config
@options.redis(help="A Redis to check as well.")
@click.option("--volatile", is_flag=True, hidden=True)
def check(config_path: Path | None, redis_url: str | None, volatile: bool) -> None:
    """Check a config and a Redis, and start nothing.

    The variables that `api_key_env` names must be set, as they must for a worker. Each cloud's extra must be
    installed, and its credential is fetched.
    """
    config = checked_config(config_path, needs_provider_keys=True)
    check_credentials(config)
    if redis_url:
        check_redis(redis_url)
        _check_writes(redis_url)
    click.echo("No fault found.")
    click.echo(thrift.savings(config.cache, config.compression, "off" if volatile else "safe"))


def checked_config(path: Path | None, *, needs_provider_keys: bool) -> Config:
    try:
        return configured(path, needs_provider_keys=needs_provider_keys)
    except ConfigError as fault:
        raise click.ClickException(f"Correct the config: {fault}") from None


def check_credentials(config: Config) -> None:
    for provider in config.providers.values():
        if provider.cloud and not key_of(provider):
            _check_credential(provider, provider.cloud)


def _check_credential(provider: Provider, cloud: CloudName) -> None:
    """An outage is only reported: a worker can wait for its end, and serve the other providers meanwhile."""
    from workers.transports.credentials import Outage
    from workers.transports.switch import CLOUD_TRANSPORTS

    logging.disable(logging.WARNING)  # The libraries log what they then raise.
    try:
        CLOUD_TRANSPORTS[cloud].sign_in(provider)()
    except Outage as outage:
        click.echo(f"The credential of providers.{provider.name} cannot be checked now: {outage.__cause__}", err=True)
    except Exception as fault:  # Each library raises many kinds, and those of whatever it calls.
        message = f"providers.{provider.name} has no credential. {CLOUDS[cloud].advice}\n{fault}"
        raise click.ClickException(message) from None
    finally:
        logging.disable(logging.NOTSET)


def check_redis(url: str) -> None:
    info = _info(url)
    if info.get("redis_mode", info.get("server_mode")) == "sentinel":
        raise click.ClickException(f"This is a Sentinel. Write {SENTINEL_URL}.")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise click.ClickException(
            f"This Redis evicts keys ({policy}), so it could lose what providers were sent. "
            "Set `maxmemory-policy noeviction` in its config."
        )
    if tuple(map(int, str(info["redis_version"]).split(".")[:2])) < OLDEST_VERSION:
        raise click.ClickException(f"This Redis is version {info['redis_version']}. Use {OLDEST_VERSION[0]} or later.")
    if info.get("cluster_enabled"):
        raise click.ClickException("This Redis is a cluster. Use one with cluster mode off.")


def _check_writes(url: str) -> None:
    """A process starts without this, since it can wait for a failover to end."""
    try:
        asyncio.run(_ask(url, "DEL", keys.NOTHING))
    except redis.RedisError as fault:
        raise click.ClickException(f"Cannot write to Redis. {faults.cause_of(fault)}") from None


async def _ask(url: str, *command: str) -> Any:
    pool = address.pool_for(url)
    try:
        return await Redis(connection_pool=pool).execute_command(*command)
    finally:
        await address.close(pool)


def _info(url: str) -> dict[str, Any]:
    """No message here quotes the URL or a fault in parsing it, since either may hold the password."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            return dict(asyncio.run(_ask(url, "INFO")))
        except (ValueError, TypeError):
            raise click.ClickException(
                "The Redis URL cannot be read. Write redis://:PASSWORD@HOST:PORT, rediss://... for TLS, "
                f"unix:///PATH or {SENTINEL_URL}, and percent-encode the password."
            ) from None
        except redis.AuthenticationError:
            raise click.ClickException(
                "Redis wants another password. Put it in KEDGE_REDIS_URL, as in redis://:PASSWORD@HOST:PORT."
            ) from None
        except redis.RedisError as fault:
            if time.monotonic() > deadline:
                raise click.ClickException(_unreachable(fault)) from None
            time.sleep(0.1)


def _unreachable(fault: redis.RedisError) -> str:
    advice = "Start it, or correct --redis or KEDGE_REDIS_URL."
    if isinstance(fault, MasterNotFoundError):
        advice = "Check the Sentinels' addresses and the primary's name. Give their password as ?sentinel_password=..."
    return f"Cannot use Redis: {fault}\n{advice}"
