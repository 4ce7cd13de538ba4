import signal

import aiohttp
import pytest
from click.testing import CliRunner

from kedge.cli import main
from kedge.processes.supervisor import KEDGE
from shared.config.settings import ConfigError, load
from tests.gateway.talk import Talk
from tests.operate.launched import launched, until


def loaded(folder, text):
    (folder / "kedge.toml").write_text(text)
    config = load(folder / "kedge.toml")
    return config.cache.keep_warm, config.compression.level


@pytest.mark.parametrize(
    ("text", "variable", "expected"),
    [
        ("", "0", (False, None)),
        ("thrifty = true", "", (True, "dedupe")),
        ("thrifty = false", "1", (True, "dedupe")),
        ("thrifty = true\n[cache]\nledger_days = 3", "0", (True, "dedupe")),
        ("[cache]\nkeep_warm = false", "1", (False, "dedupe")),
    ],
)
def test_thrifty_turns_on_each_saving_that_the_config_does_not_state(tmp_path, monkeypatch, text, variable, expected):
    monkeypatch.setenv("KEDGE_THRIFTY", variable)

    assert loaded(tmp_path, text) == expected


@pytest.mark.parametrize(("text", "key"), [('thrifty = "no"', "thrifty"), ("thrifty = true\ncache = 3", "cache")])
def test_a_wrong_value_is_named(tmp_path, text, key):
    with pytest.raises(ConfigError, match=f": {key}: "):
        loaded(tmp_path, text)


def test_check_says_which_savings_are_on_and_how_to_get_the_rest():
    on, off = CliRunner().invoke(main, ["check"], env={"KEDGE_THRIFTY": None}).output.splitlines()[1:]

    assert "safe compression" in on and "dedupe" not in on
    assert "dedupe" in off and "--thrifty" in off


async def test_the_flag_reaches_a_worker_and_survives_a_reload(tmp_path):
    listing = "\n".join(f"def step_{n}(rows): return sorted(rows, key=weight_{n * 37})" for n in range(100))
    talk = Talk()
    async with launched([*KEDGE, "up", "--thrifty"], tmp_path) as up:
        await up.says("Kedge is ready")
        await up.says("dedupe, keep-warm pings")
        up.process.send_signal(signal.SIGHUP)
        await until(lambda: up.log.read_text().count("reloaded") >= 3)
        for page in (1, 2):
            body = talk.use_tool(f"Page {page}\n{listing}").body()
            url = f"http://127.0.0.1:{up.port}/v1/messages"
            async with aiohttp.request("POST", url, json=body, headers={"x-api-key": "test"}) as response:
                assert response.status == 200

    assert up.provider.calls[-1].raw.count(b"step_50(") == 1
