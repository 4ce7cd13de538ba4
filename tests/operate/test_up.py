"""`kedge up` and the Procfile, with real processes."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from click.testing import CliRunner

from kedge.cli import main
from kedge.processes.supervisor import KEDGE
from kedge.processes.up import is_ready
from kedge.simulator import Reply
from tests.fleet import REDIS_SERVER, ROOT, free_port
from tests.operate.launched import launched, running, until

UP = (*KEDGE, "up")
PASSWORD = "planted-redis-password"


@pytest.mark.real_redis
async def test_up_keeps_its_redis_private_restarts_every_child_and_leaves_none_when_killed(tmp_path):
    data = tmp_path / ("a folder too long for a socket " * 4).strip()
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "__init__.py").write_text("raise SystemExit('a user package shadowed ours')")
    async with launched([*UP, "--data-dir", data], tmp_path) as up:
        await up.says(f"OPENAI_BASE_URL=http://127.0.0.1:{up.port}/v1")
        first = up.children()
        ports = [link.laddr.port for child in first for link in child.net_connections() if link.status == "LISTEN"]
        assert ports == [up.port]
        assert (data / "redis").stat().st_mode & 0o777 == 0o700
        assert list((data / "redis").rglob("*.aof"))

        for child in first:
            child.kill()
        await until(lambda: not any(map(running, first)) and is_ready(f"127.0.0.1:{up.port}"))
        assert "message_stop" in await up.call()
        second = up.children()
        assert len(second) == len(first)

        up.process.kill()
        await until(lambda: not any(map(running, second)), 5)


async def test_up_works_with_no_redis_installed_and_finishes_an_open_call_on_ctrl_c(tmp_path):
    async with launched(UP, tmp_path, PATH=str(tmp_path)) as up:
        await up.says(f"ANTHROPIC_BASE_URL=http://127.0.0.1:{up.port}")
        await up.says("forgets everything on exit")
        children = up.children()
        up.provider.script.append(Reply("Slow to finish.", pause=1))
        call = asyncio.create_task(up.call())
        await until(lambda: up.provider.calls)

        os.killpg(up.process.pid, signal.SIGINT)

        assert "message_stop" in await call
        assert await up.exit_status() == 0
        assert not any(map(running, children))
        assert "Restarting" not in up.log.read_text()


def test_a_child_that_keeps_failing_is_restarted_ever_more_slowly():
    script = (
        "from kedge.processes.supervisor import Supervisor; s = Supervisor({}); s.start({'it': ['false']}); s.watch()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as supervisor:
        lines = [supervisor.stderr.readline() for _ in range(3)]
        supervisor.kill()

    assert lines == [f"Restarting it in {delay} s: it ended with status 1.\n" for delay in (0.1, 0.2, 0.4)]


@pytest.fixture
def guarded_redis_url(tmp_path):
    """A Redis that takes only TLS, and only with its password."""
    certificate, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    settings = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no --requirepass {PASSWORD}"
    command = [REDIS_SERVER, *settings.split(), "--tls-cert-file", certificate, "--tls-key-file", key]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        yield f"rediss://:{PASSWORD}@127.0.0.1:{port}?ssl_ca_certs={certificate}"
        server.kill()


@pytest.mark.real_redis
async def test_up_uses_a_tls_redis_shows_no_secret_and_stops_at_once_on_a_second_signal(tmp_path, guarded_redis_url):
    async with launched([*UP, "--redis", guarded_redis_url], tmp_path, KEDGE_SECRET="planted-secret") as up:
        await up.says("Kedge is ready")
        assert "message_stop" in await up.call()
        children = up.children()
        command_lines = [child.cmdline() for child in children]
        up.provider.script.append(Reply("Never ends.", endless=True))
        call = asyncio.create_task(up.call())
        await until(lambda: len(up.provider.calls) == 2)

        up.process.terminate()
        await up.says("Press Ctrl-C again")
        up.process.terminate()

        assert await up.exit_status() == 0
        assert not any(map(running, children))
        assert "planted" not in f"{command_lines}{up.log.read_text()}"
        with pytest.raises(aiohttp.ClientError):
            await call


@pytest.mark.real_redis
def test_a_wrong_password_or_a_certificate_for_another_host_is_refused(guarded_redis_url, monkeypatch):
    def check(url):
        return CliRunner().invoke(main, ["check", "--redis", url]).output

    assert "No fault" in check(guarded_redis_url)
    monkeypatch.setattr("kedge.processes.check.CONNECT_SECONDS", 0.5)
    assert "Redis wants another password" in check(guarded_redis_url.replace(PASSWORD, "wrong"))
    assert "Hostname mismatch" in check(guarded_redis_url.replace("127.0.0.1", "localhost"))


async def test_the_procfile_runs_under_honcho(tmp_path, redis_url):
    honcho = [sys.executable, "-m", "honcho", "start", "--procfile", ROOT / "Procfile"]
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    async with launched(honcho, tmp_path, PATH=path, REDIS_URL=redis_url) as roles:
        await until(lambda: is_ready(f"127.0.0.1:{roles.port}") or roles.process.poll() is not None)
        children = roles.children()

        assert "message_stop" in await roles.call()
        assert {"edge", "worker", "aggregator"} <= {child.cmdline()[-1] for child in children}
        roles.process.terminate()
        await roles.exit_status()
        await until(lambda: not any(map(running, children)), 5)
