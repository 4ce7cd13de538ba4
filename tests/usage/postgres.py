"""A real Postgres in a temporary folder, which listens only on a socket there."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.fleet import wait_for

INITDB = max(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None) or shutil.which("initdb")


class Postgres:
    def __enter__(self):
        if not INITDB:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Postgres")
        self._folder = Path(tempfile.mkdtemp(prefix="kedge-postgres-", dir="/tmp"))
        self._as_owner = {"cwd": self._folder, "env": {}, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._as_owner["user"] = "nobody"
        self.url = f"postgresql://kedge@/postgres?host={self._folder}"
        flags = ["--no-sync", "--auth=trust", "--username=kedge", "--encoding=UTF8"]
        subprocess.run([INITDB, *flags, "data"], check=True, **self._as_owner)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        command = [Path(INITDB).with_name("postgres"), "-D", "data", "-k", self._folder, "-h", "", "-F"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as_owner)
        wait_for(self._answers)

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # It then ends its clients' connections.
        self._process.wait()

    def empty_database(self):
        with psycopg.connect(self.url) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url

    def _answers(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True
