"""The agent's process. To a terminal, a script or a service manager, `kedge run` acts as that process would."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

import click

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
WITHOUT_CORE = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class CannotRun(click.ClickException):
    exit_code = 127  # As in a shell.


def run(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Its exit status, or minus the signal that ended it."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if not process:
            early.append(number)
        # A terminal signals its whole foreground group, and agents take a second Ctrl-C to mean "quit".
        elif not (number in FROM_KEYBOARD and _is_in_foreground()):
            process.send_signal(number)

    heeded = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]  # As under nohup.
    before = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        process = subprocess.Popen(command, env=env, close_fds=False)  # A shell passes `<(...)` as a descriptor.
        for number in early:
            process.send_signal(number)
        return process.wait()
    except OSError as fault:
        raise CannotRun(f"Cannot run {command[0]}: {fault.strerror}.") from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def exit_as(status: int) -> NoReturn:
    """A shell leaves a loop only if Ctrl-C killed the command, so a signal is not turned into a code."""
    if -status in WITHOUT_CORE:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
