"""`kedge run`: start an agent with its calls going through Kedge."""

import os
import secrets
import shutil
import subprocess
from pathlib import Path

import click
from click.core import ParameterSource

from kedge import options
from kedge.processes import up
from kedge.processes.supervisor import say
from kedge.remote import gateway_api
from kedge.run import child, gateway, launch
from kedge.run.bill import Bill
from kedge.run.clients import ANY_COMMAND, CLIENTS, Client
from kedge.run.session import RUN_TAG, Session
from shared.config import tags

LOGIN_CHECK_SECONDS = 20


def _as_tags(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    stated = {name: value for name, _, value in (tag.partition("=") for tag in given)}
    try:
        return dict(tags.checked({RUN_TAG: secrets.token_hex(4)} | stated))
    except ValueError as fault:
        raise click.BadParameter(str(fault).removeprefix("tags: ")) from None


@click.command(context_settings={"allow_interspersed_args": False})
@options.url
@options.key
@click.option(
    "--tag", "tags", multiple=True, metavar="NAME=VALUE", callback=_as_tags, help="A tag for the session's calls."
)
@options.config
@up.data_dir_option
@up.thrifty_option
@click.argument("command", nargs=-1, required=True)
def run(
    url: str,
    key: str | None,
    tags: dict[str, str],
    config_path: Path | None,
    data_dir: Path,
    thrifty: bool,
    command: tuple[str, ...],
) -> None:
    """Run claude, codex, opencode or any other COMMAND through Kedge, and say what it cost.

    It uses the gateway at --url. If there is none, it starts one with --config and --thrifty, which stops when the
    last agent does. None of the agent's files are changed. Put Kedge's options before COMMAND, and its own after:

    kedge run --tag task=review claude --model opus
    """
    if not shutil.which(command[0]):
        raise child.CannotRun(f"There is no command {command[0]}. Install it, or give its path.")
    up_options = [*(["--config", str(config_path.absolute())] if config_path else []), *["--thrifty"] * thrifty]
    with gateway.held(url, data_dir, up_options) as is_new:
        if not is_new and _was_typed("config_path", "thrifty"):
            say(f"The gateway at {url} is already running, so it keeps the settings that it started with.")
        key = (key or "").strip()
        status = _run_session(Session(url, key, tags, gateway_api.ask(url, key, "GET", "/v1/whoami")), command)
    child.exit_as(status)


def _was_typed(*names: str) -> bool:
    return ParameterSource.COMMANDLINE in map(click.get_current_context().get_parameter_source, names)


def _run_session(session: Session, command: tuple[str, ...]) -> int:
    program, *theirs = command
    client = CLIENTS.get(Path(program).name, ANY_COMMAND)
    try:
        ready = launch.prepare(client, session, os.environ, is_logged_in=_is_logged_in(program, client, session))
    except ValueError as fault:
        raise click.ClickException(str(fault)) from None
    for name in client.variables:
        if "_BASE" in name and os.environ.get(name, "").rstrip("/") not in ("", ready.env[name]):
            say(f"Kedge's address replaces {name}. To keep calling that server, make it a provider in the config.")
    bill = Bill(session)
    status = child.run([program, *ready.arguments, *theirs], ready.env)
    say(bill.text())
    return status


def _is_logged_in(program: str, client: Client, session: Session) -> bool:
    if any(map(os.environ.get, client.login_variables)):
        return True
    if not client.login_check:
        return False
    try:
        command = [program, *client.login_check]
        said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=LOGIN_CHECK_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    is_login_needed = not any(map(session.has_key_for, client.key_variables.values())) and not session.models
    for word, warning in client.login_warnings.items():
        if is_login_needed and word.encode() in said.stdout + said.stderr:
            say(warning)
    return said.returncode == 0
