"""SIGHUP has two meanings: read the config again, and the terminal has closed."""

import os
from collections.abc import Callable

_STDERR = 2


def on_hangup(*, reload: Callable[[], object], stop: Callable[[], object]) -> Callable[..., None]:
    """A handler for it. A gateway that took a closed terminal for a reload would run on unseen."""
    had_terminal = os.isatty(_STDERR)

    def handle(*_: object) -> None:
        if had_terminal and not os.isatty(_STDERR):
            stop()
        else:
            reload()

    return handle
