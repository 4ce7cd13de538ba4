"""`kedge demo`: a small team's week through a real gateway, in front of simulated providers."""

import asyncio
import contextlib
import signal
import tomllib
from importlib.resources import files
from string import Template

import aiohttp
import click

from kedge import options
from kedge.demo import outage, past, report
from kedge.demo.fleet import launched
from kedge.processes.ports import check_port
from kedge.processes.supervisor import say
from kedge.simulator import Model
from kedge.simulator.server import Simulator
from shared.config.settings import Config
from shared.server.access import key_hash, new_key

SERVING = """
The dashboard is up until you press Ctrl-C. This link signs you in as the demo's admin:

  {url}/dashboard#sign-in={key}

To try `kedge usage`, `kedge advice` or `kedge budgets` in another shell:

  export KEDGE_URL={url} KEDGE_KEY={key}"""


@click.command()
@click.option("--serve", is_flag=True, help="Leave the dashboard up until Ctrl-C.")
@options.port(help="The gateway's port. By default, any that is free.")
def demo(serve: bool, port: int | None) -> None:
    """Watch Kedge work, with no key and no network.

    A small team's week goes through a real gateway to two simulated providers, one of which fails for a while.
    """
    if port:
        check_port("127.0.0.1", port)
    try:
        asyncio.run(_run(serve, port))
    except asyncio.CancelledError:
        raise click.Abort from None


async def _run(serve: bool, port: int | None) -> None:
    if task := asyncio.current_task():
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    say("Starting a gateway and two simulated providers, and playing a small team's calls through them.")
    key = new_key()
    async with Simulator(Model("markers")) as primary, Simulator(Model("automatic")) as fallback:
        primary.record = False
        template = Template(files("kedge.demo").joinpath("kedge.toml").read_text(encoding="utf-8"))
        config = template.substitute(primary=primary.url, fallback=fallback.url, admin=key_hash(key))
        async with launched(config, port) as fleet:
            await past.play(Config.model_validate(tomllib.loads(config)), await fleet.redis_url(), primary)
            url = await fleet.url()
            async with aiohttp.ClientSession(url, headers={"x-kedge-key": key}) as http:
                await outage.play(http, primary, fallback)
                await report.show(http)
            if serve:
                click.echo(SERVING.format(url=url, key=key))
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()
