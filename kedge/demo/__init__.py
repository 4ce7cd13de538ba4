"""`kedge demo`: one agent conversation through the real fleet, beside the same conversation sent directly."""

import asyncio
import contextlib
import signal
import time
import tomllib
from importlib.resources import files
from string import Template
from typing import NamedTuple

import aiohttp
import click
from rich import box
from rich.console import Console
from rich.table import Table

from kedge import options
from kedge.demo import story
from kedge.demo.fleet import fleet
from kedge.ports import check_port
from kedge.replay.bills import Charge, as_sent_directly, charge, comparison, dollars, total
from kedge.simulator import Model, Reply
from kedge.simulator.server import Simulator
from kedge.supervisor import say
from shared.config.settings import Config
from shared.dialects import MESSAGES
from shared.queue.protocol import Envelope
from shared.wire import Json
from workers.pipeline.cache import markers
from workers.pipeline.history.request import Request
from workers.targets.catalog import Catalog
from workers.transports.http import HttpClient
from workers.transports.keyed import KeyTransport

OUTAGE = range(6, 10)  # The calls that find the first provider down.
SUMMARY = """
With Kedge the conversation cost {against_direct} than sent directly.

Direct is a careful client: it marks its system prompt and its newest block,
meets the same outage, and fails over to the same provider. Kedge sends less,
since it compresses each tool result once (here at `dedupe`, which is opt-in)
and repeats that edit on every later call, so each provider's cache holds.
A client that sets no markers would have paid {unmarked} directly.

Both providers are simulated, with example prices. The figures are their bills.
For your own conversations, run `kedge replay`."""


class Row(NamedTuple):
    what: str
    provider: str
    kedge: Charge
    direct: Charge
    unmarked: Charge


@click.command()
@click.option("--serve", is_flag=True, help="Leave the dashboard up until Ctrl-C.")
@options.port(help="The gateway's port. By default, any that is free.")
def demo(serve: bool, port: int | None) -> None:
    """Watch Kedge work, with no key and no network.

    An agent's conversation goes through a real gateway to two simulated providers, one of which fails midway.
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
    say("Starting a gateway and two simulated providers.")
    async with Simulator(Model("markers")) as primary, Simulator(Model("automatic")) as fallback:
        template = Template(files("kedge.demo").joinpath("kedge.toml").read_text(encoding="utf-8"))
        config = template.substitute(primary=primary.url, fallback=fallback.url)
        async with fleet(config, port) as url, aiohttp.ClientSession(url) as http:
            _show(await Stage(Config.model_validate(tomllib.loads(config)), http, primary, fallback).play())
            if serve:
                click.echo(f"\nThe dashboard is at {url}/dashboard until you press Ctrl-C.")
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()


class Stage:
    def __init__(self, config: Config, http: aiohttp.ClientSession, primary: Simulator, fallback: Simulator) -> None:
        self._http = http
        self._providers = (primary, fallback)
        request = Request.of(MESSAGES, {"model": "agent"})
        self._targets = Catalog(config, KeyTransport(HttpClient(config.limits)), time.time).targets(
            Envelope("", "", "messages"), request
        )

    async def play(self) -> list[Row]:
        agent = story.Agent()
        rows = []
        for number, step in enumerate(story.STORY["steps"], 1):
            what = f"{number:2} {step.get('tool', 'answer')}"
            row, content = await self._call(what, agent.request(), story.reply_at(step), is_down=number in OUTAGE)
            agent.act(step, content)
            rows.append(row)
        row, _ = await self._call(f"{len(rows) + 1} title", *story.title_request(), is_down=False)
        return [*rows, row]

    async def _call(self, what: str, body: Json, reply: Reply, *, is_down: bool) -> tuple[Row, list[Json]]:
        body = {"model": "agent", "max_tokens": 4096} | body
        primary, fallback = self._providers
        primary.respond = lambda _: Reply(status=529) if is_down else reply
        fallback.respond = lambda _: reply
        async with self._http.post("/v1/messages", json=body) as response:
            if response.status != 200:
                raise click.ClickException(f"The gateway answered {response.status}: {await response.text()}")
            content = (await response.json())["content"]
            served_by = [target.name for target in self._targets].index(response.headers["x-kedge-target"])

        def direct(request: Request, account: str) -> Charge:
            target = self._targets[is_down]
            cache = self._providers[is_down].model
            return charge(
                target, cache.serve(*as_sent_directly(request, target), primary.clock(), account), reply.tokens
            )

        target = self._targets[served_by]
        served = self._providers[served_by]
        request = Request.of(MESSAGES, body)
        kedge = charge(target, served.calls[-1].bill, served.calls[-1].output_tokens)
        unmarked = direct(markers.strip(request, None), "unmarked")
        return Row(what, target.provider.name, kedge, direct(request, "direct"), unmarked), content


def _show(rows: list[Row]) -> None:
    kedge = total(row.kedge for row in rows)
    direct = total(row.direct for row in rows)
    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, collapse_padding=True, show_footer=True)
    table.add_column("\nCall", "Total")
    table.add_column("Simulated\nprovider")
    for side, sums in (("Kedge", kedge), ("Direct", direct)):
        for heading, figure in zip((f"{side}\nprompt", "\ncached", "\ncost"), _figures(sums), strict=True):
            table.add_column(heading, figure, justify="right", style="cyan" if sums is kedge else None)
    for row in rows:
        table.add_row(row.what, row.provider, *_figures(row.kedge), *_figures(row.direct))
    click.echo(
        f"\nAn agent mends a rounding fault. The first provider is down for calls {OUTAGE[0]} to {OUTAGE[-1]}.\n"
    )
    Console(width=100, highlight=False).print(table)
    unmarked = dollars(total(row.unmarked for row in rows).cost)
    assert kedge.cost and direct.cost  # The demo's config gives every price.
    click.echo(SUMMARY.format(against_direct=comparison(kedge.cost, direct.cost), unmarked=unmarked))


def _figures(each: Charge) -> tuple[str, str, str]:
    return f"{each.tokens.prompt:,}", f"{each.tokens.cache_read:,}", dollars(each.cost)
