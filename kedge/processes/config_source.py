"""Where a role gets its config, at its start and at each reload.

A child of `kedge up` may be restarted while the file is broken, so the edge keeps a copy of the last that worked. That
may hold provider keys: it goes in a file with no name, whose descriptor the children inherit.
"""

import contextlib
import json
import os
from pathlib import Path

import click

from kedge.processes.supervisor import LAST_GOOD_FD, say
from shared.config.settings import Config, ConfigError, load
from shared.config.simulated import SIMULATORS, on_simulators
from shared.server.role import Launch, is_loopback


def configured(path: Path | None, *, needs_provider_keys: bool) -> Config:
    """The file's config, with simulators for its providers under `kedge simulate`. Raises `ConfigError`."""
    if urls := os.environ.get(SIMULATORS):
        return on_simulators(load(path), json.loads(urls))
    return load(path, needs_provider_keys=needs_provider_keys)


class ConfigSource:
    def __init__(self, role: str, path: Path | None, launch: Launch) -> None:
        self._role = role
        self._path = path
        self._launch = launch
        self._last_good = int(os.environ.get(LAST_GOOD_FD) or 0)
        self._has_client_keys = False

    def first(self) -> Config:
        try:
            return self.read()
        except ConfigError as fault:
            if not (self._last_good and os.fstat(self._last_good).st_size):
                raise click.ClickException(f"Correct the config: {fault}") from None
            say(f"The {self._role} starts with the last good config: {fault}")
            os.lseek(self._last_good, 0, os.SEEK_SET)  # On macOS, opening the path shares this position.
            return self._load(Path(f"/dev/fd/{self._last_good}"))

    def read(self) -> Config:
        """Raises `ConfigError`."""
        config = self._load(self._path)
        if self._last_good and self._path and self._role == "edge":
            with contextlib.suppress(OSError):
                size = os.pwrite(self._last_good, self._path.read_bytes(), 0)
                os.ftruncate(self._last_good, size)
        return config

    def _load(self, path: Path | None) -> Config:
        # The children of `kedge up` have one environment, and should all refuse what a worker does.
        config = configured(path, needs_provider_keys=self._role == "worker" or bool(self._last_good))
        launch = self._launch
        if launch.port is not None and not config.has_client_keys and not is_loopback(launch.host):
            raise ConfigError(f"--host {launch.host} needs client keys, or anyone could use it: run `kedge key new`")
        if self._has_client_keys and not config.has_client_keys:  # As a file that is half saved might have.
            raise ConfigError(f"{path}: it has no client keys, so it would admit anyone. That takes a restart.")
        self._has_client_keys = config.has_client_keys
        return config
