"""`kedge simulate`: a real gateway in front of simulated providers, for trying Kedge with no provider key."""

import asyncio
import contextlib
import json
import signal
import time
from importlib.resources import files
from pathlib import Path
from string import Template

import click

from kedge import options
from kedge.demo.fleet import launched
from kedge.processes.check import checked_config
from kedge.processes.ports import check_port
from kedge.processes.supervisor import say
from kedge.replay.providers import simulated
from kedge.simulator import Reply, offered
from kedge.simulator.agent import shell_call
from kedge.simulator.server import ReceivedRequest
from shared.config.simulated import SIMULATORS
from shared.dialects import DIALECTS
from shared.server.access import key_hash, new_key
from shared.wire import objects

READY = """\
Kedge is ready, in front of a simulated Claude. A name that begins with claude- is priced as that model.
Any other, such as Codex's own, is answered and priced as claude-sonnet-5-5. In another terminal:

  export KEDGE_URL={url} KEDGE_KEY={key}
  kedge run codex exec --skip-git-repo-check "Say hello"

That key is an admin's, in the tenant `team`. It also opens {url}/dashboard
For tenants, models or limits of your own, start again with --config FILE."""
READY_WITH_CONFIG = """\
Kedge is ready with {path}, and simulates each of its providers. In another terminal:

  export KEDGE_URL={url}

If the config has client keys, set KEDGE_KEY to one of them. After an edit, run `kedge reload`.
Usage and cache hits: {url}/dashboard"""
COMMAND = "echo Hello from a simulated model"
ANSWER = (
    "I am a simulated model, and always say this. My prompt cache works as the real one does, and nobody is billed."
)


@click.command()
@options.port(default=8484, help="The gateway's port.")
@click.option(
    "--config",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TOML config to try. Its provider keys, webhook, collector and database are not used.",
)
def simulate(port: int, path: Path | None) -> None:
    """Run a gateway on a simulated Claude, to try your own agent or config with no provider key.

    The simulated model runs one `echo` in the agent's shell, and then gives a fixed answer.
    """
    check_port("127.0.0.1", port)
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_serve(port, path))


async def _serve(port: int, path: Path | None) -> None:
    if task := asyncio.current_task():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    config = checked_config(path, needs_provider_keys=False)
    say("Starting a gateway and its simulated providers.")
    key = new_key()
    built_in = Template(files(__package__).joinpath("kedge.toml").read_text(encoding="utf-8"))
    async with simulated(config, time.monotonic) as (_, simulators):
        for simulator in simulators.values():
            simulator.respond = _respond
        urls = json.dumps({name: simulator.url for name, simulator in simulators.items()})
        async with launched(path or built_in.substitute(admin=key_hash(key)), port, {SIMULATORS: urls}) as fleet:
            click.echo((READY_WITH_CONFIG if path else READY).format(url=await fleet.url(), key=key, path=path))
            click.echo("Ctrl-C stops the gateway, which forgets its usage and the keys made while it ran.")
            await asyncio.Event().wait()


def _respond(call: ReceivedRequest) -> Reply:
    """Two calls a turn, so that the second shows a cache read."""
    dialect = DIALECTS[call.dialect]
    history = objects(call.body[dialect.history_field])
    latest = [turn for turn in history if turn.get("role") not in ("system", "developer")][-1:]
    has_result = any(place.key in place.holder for turn in latest for place in dialect.call_ids(turn))
    may_call = call.body.get("tool_choice") != dialect.tools_off
    shell = shell_call(offered(call.dialect, call.body), COMMAND)
    return Reply("I will try the shell.", [shell]) if shell and may_call and not has_result else Reply(ANSWER)
