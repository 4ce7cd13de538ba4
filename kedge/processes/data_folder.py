"""The folder in which `kedge up` keeps its Redis's files and its secret."""

import contextlib
import fcntl
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

LONGEST_SOCKET_PATH = 100  # Bytes. macOS allows 103, and Linux 107.


def default_path() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "kedge"


class DataFolder:
    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(cleanup.enter_context((path / "lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.secret = os.environ.get("KEDGE_SECRET") or _kept_secret(path / "secret")
        self.redis = path / "redis"
        self.redis.mkdir(mode=0o700, exist_ok=True)
        self.redis.chmod(0o700)
        self.socket = self.redis / "socket"
        if len(bytes(self.socket)) > LONGEST_SOCKET_PATH:
            self.socket = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "socket")


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[DataFolder]:
    with contextlib.ExitStack() as cleanup:
        try:
            folder = DataFolder(path.expanduser().absolute(), cleanup)
        except BlockingIOError:
            raise click.ClickException(
                f"Another `kedge up` uses {path}. Stop it, or give another --data-dir."
            ) from None
        except OSError as fault:
            raise click.ClickException(f"Cannot write in {path}: {fault.strerror}. Give another --data-dir.") from None
        yield folder


def _kept_secret(path: Path) -> str:
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(secrets.token_urlsafe(32))
    return path.read_text().strip()
