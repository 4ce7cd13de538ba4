"""Child processes that are restarted when they die, and that never outlive their parent."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import click

from shared.server.hangup import on_hangup

KEDGE = (sys.executable, "-P", "-m", "kedge")  # Without -P, a `shared/` in the current folder would shadow ours.
LAST_GOOD_FD = "KEDGE_LAST_GOOD_FD"  # The variable that names where children keep the config that last worked.
TICK_SECONDS = 0.05
FIRST_DELAY_SECONDS = 0.1
LONGEST_DELAY_SECONDS = 10
STEADY_SECONDS = 10  # A child that lived this long is not in a crash loop.

# However the parent ends, the kernel closes its end of this shell's input. The shell then kills its process group.
GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0", "kedge-guard")


class ProcessGroup:
    """Where children run. A terminal's Ctrl-C does not reach it, so the parent chooses the order of stopping."""

    def __init__(self) -> None:
        self._id = 0
        self._guard = self._spawn(GUARD, stdin=subprocess.PIPE, env={})

    def spawn(
        self, command: Sequence[str], env: Mapping[str, str], output: IO[Any] | None, files: Sequence[int] = ()
    ) -> subprocess.Popen[bytes]:
        return self._spawn(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=files)

    def keep_guarded(self) -> None:
        if self._guard.poll() is not None:
            self._guard = self._spawn(GUARD, stdin=subprocess.PIPE, env={})

    def kill(self) -> None:
        self.keep_guarded()
        self._guard.communicate()

    def _spawn(self, command: Sequence[str], **settings: Any) -> subprocess.Popen[bytes]:
        try:
            os.killpg(self._id, 0)
        except OSError:
            self._id = 0  # Its last member is gone, so this child founds a new group.
        process = subprocess.Popen(command, process_group=self._id, **settings)
        self._id = self._id or process.pid
        return process


@dataclass
class Child:
    name: str
    command: Sequence[str]
    process: subprocess.Popen[bytes]
    started: float = field(default_factory=time.monotonic)
    reloads: bool = False  # At SIGHUP.
    wanted: bool = True
    delay: float = 0
    restart_at: float | None = None


class Stopped(Exception):
    """A signal came while the supervisor was waiting."""


class Supervisor:
    """Children start in stages and stop in the reverse order, so each has what it depends on for all its life."""

    def __init__(self, env: Mapping[str, str], files: Sequence[int] = ()) -> None:
        """Children inherit the descriptors in `files`."""
        self._env = env
        self._files = files
        self._group = ProcessGroup()
        self._stages: list[list[Child]] = []
        self._signals = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._count_signal)
        signal.signal(signal.SIGHUP, on_hangup(reload=self._pass_on_reload, stop=self._count_signal))

    def start(self, commands: Mapping[str, Sequence[str]], *, reloads: bool = True) -> None:
        stage = [Child(name, command, self._spawn(command), reloads=reloads) for name, command in commands.items()]
        self._stages.append(stage)

    def wait_until(self, ready: Callable[[], bool], advice: str) -> None:
        """A child that fails before the gateway has ever worked would only fail again."""
        while not ready():
            if self._signals:
                raise Stopped
            for child in self._children():
                if child.process.poll() is not None:
                    raise click.ClickException(f"Could not start {child.name}. {advice}")
            time.sleep(TICK_SECONDS)

    def watch(self) -> None:
        while not self._signals:
            self._tick()

    def stop(self) -> None:
        """Let each stage finish its work, until a second signal."""
        for stage in reversed(self._stages):
            for child in stage:
                child.wanted = False
                child.process.terminate()
            while any(child.process.poll() is None for child in stage):
                if self._signals > 1:
                    return
                self._tick()

    def kill(self) -> None:
        self._group.kill()
        for child in self._children():
            child.process.wait()

    def _tick(self) -> None:
        time.sleep(TICK_SECONDS)
        self._group.keep_guarded()
        now = time.monotonic()
        for child in self._children():
            if not child.wanted:
                continue
            if child.restart_at is None and (status := child.process.poll()) is not None:
                longer = 2 * child.delay if now - child.started < STEADY_SECONDS else 0
                child.delay = min(max(longer, FIRST_DELAY_SECONDS), LONGEST_DELAY_SECONDS)
                child.restart_at = now + child.delay
                say(f"Restarting {child.name} in {child.delay:g} s: it ended with status {status}.")
            elif child.restart_at is not None and now >= child.restart_at:
                child.process = self._spawn(child.command)
                child.started = now
                child.restart_at = None

    def _children(self) -> list[Child]:
        return [child for stage in self._stages for child in stage]

    def _spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """A child starts with SIGHUP blocked, so that a reload waits until it has a handler, and does not kill it."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        try:
            return self._group.spawn(command, self._env, None, self._files)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    def _pass_on_reload(self) -> None:
        for child in self._children():
            if child.reloads:
                child.process.send_signal(signal.SIGHUP)

    def _count_signal(self, *_: object) -> None:
        self._signals += 1


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # Ctrl-C also ends the `tee` that was reading this.
        click.echo(message, err=True)
