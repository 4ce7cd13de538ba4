"""`kedge simulate`: a real gateway in front of a simulated Claude, for trying Kedge with no provider key."""

import asyncio
import contextlib
import signal
from importlib.resources import files
from string import Template

import click

from kedge import options
from kedge.demo.fleet import launched
from kedge.processes.ports import check_port
from kedge.processes.supervisor import say
from kedge.simulator import Model, Reply, offered
from kedge.simulator.agent import shell_call
from kedge.simulator.server import ReceivedRequest, Simulator
from shared.server.access import key_hash, new_key
from shared.wire import objects

READY = """\
Kedge is ready, and sends every model name to a simulated Claude. In another terminal:

  export KEDGE_URL={url} KEDGE_KEY={key}
  kedge run codex exec --skip-git-repo-check "Say hello"

That key is an admin's. It also opens {url}/dashboard
Ctrl-C stops the gateway, which forgets its keys and usage."""
COMMAND = "echo Hello from a simulated Claude"
ANSWER = (
    "I am a simulated Claude, and always say this. My prompt cache works as the real one does, and nobody is billed."
)


@click.command()
@options.port(default=8484, help="The gateway's port.")
def simulate(port: int) -> None:
    """Run a gateway on a simulated Claude, to try your own agent with no provider key.

    The simulated model runs one `echo` in the agent's shell, and then gives a fixed answer.
    """
    check_port("127.0.0.1", port)
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_serve(port))


async def _serve(port: int) -> None:
    if task := asyncio.current_task():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    say("Starting a gateway and a simulated Claude.")
    key = new_key()
    async with Simulator(Model("markers", binds_thinking=True)) as provider:
        provider.record = False
        provider.respond = _respond
        template = Template(files(__package__).joinpath("kedge.toml").read_text(encoding="utf-8"))
        async with launched(template.substitute(provider=provider.url, admin=key_hash(key)), port) as fleet:
            click.echo(READY.format(url=await fleet.url(), key=key))
            await asyncio.Event().wait()


def _respond(call: ReceivedRequest) -> Reply:
    """Two calls a turn, so that the second shows a cache read."""
    asked = [turn for turn in call.body["messages"] if turn["role"] == "user"][-1:]
    has_result = any(block["type"] == "tool_result" for turn in asked for block in objects(turn["content"]))
    may_call = call.body.get("tool_choice", {}).get("type") != "none"
    shell = shell_call(offered(call.dialect, call.body), COMMAND)
    return Reply("I will try the shell.", [shell]) if shell and may_call and not has_result else Reply(ANSWER)
