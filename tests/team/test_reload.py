"""A changed config, applied to a running fleet and to `kedge up`."""

import asyncio
import signal
from types import SimpleNamespace as Stub

import pytest
from click.testing import CliRunner

from kedge.cli import main
from kedge.processes.supervisor import KEDGE
from kedge.processes.up import is_ready
from kedge.simulator import Reply
from shared.config.settings import Config
from shared.server.access import key_hash, new_key
from shared.server.role import Process, background
from tests.operate import launched
from tests.team.conftest import KEYS
from tests.team.test_keys import results, submit
from tests.trust.client import Client, question, until
from workers import worker

ADDED = '\n[models.added]\ntargets = [{ provider = "ordinary", model = "newcomer" }]\n'


@pytest.fixture
async def reload(fleet):
    async def to(config):
        fleet.config_path.write_text(config)
        words = ["reload", "--url", fleet.url, "--key", KEYS["root"]]
        return await asyncio.to_thread(CliRunner().invoke, main, words, catch_exceptions=False)

    to.first = fleet.config_path.read_text()
    yield to
    await to(to.first)


async def test_a_reload_reaches_calls_batches_and_keys_and_cuts_no_stream(admin, provider, reload, fleet):
    key = new_key()
    provider.script.append(Reply("Slow to finish.", pause=0.2))
    stream = await admin.begin(body=question("messages", model="priced", stream=True))

    said = await reload(
        f'{reload.first}{ADDED}[[keys]]\ntenant = "crew"\nhash = "{key_hash(key)}"\n[limits]\nqueue_length = 9'
    )

    assert (said.exit_code, said.stdout) == (0, "Reloaded 4 of 4 processes.\nChanges to [limits] need a restart.\n")
    assert (await admin.finish("messages", stream)).text == "Slow to finish."
    assert (await admin.ask(key, "added", url=fleet.edges[1].url)).headers["x-kedge-target"] == "ordinary/newcomer"
    assert await results(admin, await submit(admin, key, ["added"])) == ["ok"]
    assert b"newcomer" in provider.calls[-1].raw
    await reload(reload.first)
    assert (await admin.ask(key)).status == 401


async def test_a_tenant_that_leaves_the_config_takes_its_keys_with_it(admin, reload):
    key = (await admin.make())["key"]

    await reload(reload.first.replace("\ncrew =", "\n# crew ="))

    assert (await admin.ask(key)).status == 401


@pytest.mark.parametrize(("config", "fault"), [("[cache]\nkeep_wram = 1", "keep_wram"), ("", "no client keys")])
async def test_a_broken_config_is_named_and_the_last_good_one_stays(admin, reload, config, fault):
    said = await reload(config)

    assert (said.exit_code, said.stderr.count(fault)) == (1, 1)
    assert (await admin.ask(KEYS["crew"])).normal
    assert (await admin.ask(new_key())).status == 401


async def test_up_reloads_at_sighup_and_restarts_children_on_the_last_good_config(tmp_path):
    async def target():
        return (await client.call(body=question("messages", model="added"))).headers.get("x-kedge-target")

    async with launched.launched([*KEDGE, "up"], tmp_path) as up, Client(f"http://127.0.0.1:{up.port}") as client:
        await up.says("Kedge is ready")
        config = tmp_path / "kedge.toml"
        for text, line in (
            (config.read_text() + ADDED.replace("ordinary", "anthropic"), "config reloaded"),
            ("[", "the last good one stays"),
        ):
            config.write_text(text)
            up.process.send_signal(signal.SIGHUP)
            await until(lambda line=line: up.log.read_text().count(line) == 3)
            assert await target() == "anthropic/newcomer"
        assert "Restarting" not in up.log.read_text()

        [victim] = [child for child in up.children() if "worker" in child.cmdline()]
        victim.kill()

        await up.says("The worker starts with the last good config")
        await launched.until(lambda: is_ready(f"127.0.0.1:{up.port}"))
        assert await target() == "anthropic/newcomer"


@pytest.mark.parametrize(("change", "is_pinged"), [({"tenants": {"new": {}}}, True), ({"cache": {}}, False)])
async def test_waiting_conversations_are_pinged_after_a_reload_that_leaves_pings_on(monkeypatch, change, is_pinged):
    running = []

    class Pinger:
        def next_due(self):
            return 1

        async def run(self):
            running.append(self)
            try:
                await asyncio.Future()
            finally:
                running.remove(self)

    monkeypatch.setattr(worker, "HANDOVER_POLL_SECONDS", 0)
    monkeypatch.setattr(worker, "build_gateway", lambda *_, **__: Stub(sender=Stub(keep_warm=Pinger())))
    settings = {"cache": {"keep_warm": True}}
    process = Process(Config(**settings), None, None, None, None)
    async with background(worker.CurrentGateway(process, None, "safe").keep_warm()):
        [first] = await until(lambda: running)

        process.apply(Config(**settings | change))

        await until(lambda: set(running) - {first})
        assert (first in running) == is_pinged
