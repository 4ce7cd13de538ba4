"""These tests run other people's programs, so they are opt-in and refuse to run with a way out to the network."""

import os
import socket
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def installed():
    """`installed(path)` is that path in the folder of programs, and skips the test if nothing is there."""
    if not (folder := os.environ.get("TEST_CLIENTS")):
        pytest.skip("needs real clients: see Testing in docs/clients.md (tests/clients/run sets TEST_CLIENTS)")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("start these tests with tests/clients/run, which leaves them only loopback")

    def find(name):
        if not (path := Path(folder, name)).exists():
            pytest.skip(f"needs {path}: see Testing in docs/clients.md")
        return path

    return find
