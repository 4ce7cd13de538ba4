"""The `kedge` command. Each subcommand is imported only when it runs, so that no process holds another's code."""

import gc
import pkgutil

import click

COMMANDS = {
    "up": "kedge.processes.up:up",
    "run": "kedge.run:run",
    "simulate": "kedge.simulate:simulate",
    "demo": "kedge.demo:demo",
    "usage": "kedge.remote.usage:usage",
    "advice": "kedge.remote.advice:advice",
    "replay": "kedge.replay:replay",
    "batch": "kedge.remote.batch:batch",
    "key": "kedge.remote.keys:key",
    "budgets": "kedge.remote.budgets:budgets",
    "reload": "kedge.remote.reload:reload",
    "check": "kedge.processes.check:check",
    "import": "kedge.litellm:import_config",
    "edge": "kedge.processes.roles:edge",
    "worker": "kedge.processes.roles:worker",
    "aggregator": "kedge.processes.roles:aggregator",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # At Python's own threshold, collections take a fifth of start-up.
        gc.set_threshold(20_000, 10, 100)
        return pkgutil.resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="kedge-gateway", message="kedge %(version)s")
def main() -> None:
    """A gateway between agents and model providers that keeps the provider's prompt cache intact.

    Start an agent through it with `kedge run claude`. Or run `kedge up`, and give any client the base URL that it
    prints.
    """
