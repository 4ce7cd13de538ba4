"""Each command has help, and each fault ends in advice instead of a traceback."""

import socket
import subprocess
import sys

import pytest
import redis
from click.testing import CliRunner

from kedge.cli import COMMANDS, main
from kedge.processes import data_folder
from kedge.processes.private_redis import installed_server
from shared.config.settings import load
from shared.server.access import key_hash
from tests.fleet import free_port


def kedge(*words, **env):
    return CliRunner().invoke(main, list(map(str, words)), env=env, catch_exceptions=False)


def refusal(*words, **env):
    result = kedge(*words, **env)
    assert result.exit_code != 0
    return result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_describes_itself(command):
    result = kedge(command, "--help")

    assert result.exit_code == 0
    assert not result.stdout.split("\n\n")[1].startswith("Options:")


def test_the_supervisor_loads_none_of_the_roles_libraries():
    script = "import sys, kedge.cli, kedge.processes.up; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"aiohttp", "pydantic", "redis"} & set(loaded)


def test_new_keys_can_be_appended_to_a_config_which_holds_only_their_hashes(tmp_path):
    team, ops = kedge("key", "new", "team.a"), kedge("key", "new", "ops", "--admin")
    path = tmp_path / "kedge.toml"
    second = kedge(
        "key", "new", "team.a", "--name", 'Zoë "Z"', "--tag", "a.b=c=d", "--budget-usd", 0, "--expires", "2d"
    )
    path.write_text('tenants = { "team.a" = { budget_usd = 5 } }' + team.stdout + ops.stdout + second.stdout)
    (key,) = [word for word in team.stderr.split() if word.startswith("kedge_")]

    keys = load(path).client_keys

    assert keys[0].hash == key_hash(key)
    assert [(each.tenant, each.admin) for each in keys] == [("team.a", False), ("ops", True), ("team.a", False)]
    assert (keys[2].name, keys[2].tags, keys[2].budget_usd) == ('Zoë "Z"', {"a.b": "c=d"}, 0)
    assert keys[2].expires_at and not keys[2].has_ended
    assert key not in path.read_text()
    assert "letters, digits" in refusal("key", "new", "team]a")


def test_a_config_fault_names_the_file_and_the_key_once(tmp_path, capfd):
    path = tmp_path / "kedge.toml"
    path.write_text("[cache]\nkeep_wram = true\n")

    refusal("up", "--config", path, "--port", free_port(), "--data-dir", tmp_path / "data")

    said = capfd.readouterr().err
    assert said.count(f"{path}: cache.keep_wram: unknown key") == 1
    assert "Traceback" not in said


@pytest.mark.parametrize("command", ["up", "edge", "worker"])
def test_a_port_in_use_is_named(command, redis_url):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]

        assert f"Port {port} is in use" in refusal(command, "--port", port, "--redis", redis_url)


def test_a_data_folder_that_is_taken_or_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    up = ("up", "--port", free_port(), "--data-dir")

    assert "Give another --data-dir" in refusal(*up, tmp_path / "file" / "data")
    with data_folder.claimed(tmp_path):
        assert f"Another `kedge up` uses {tmp_path}" in refusal(*up, tmp_path)


def test_the_secret_is_kept_privately_unless_one_is_given(tmp_path, monkeypatch):
    def secret(path):
        with data_folder.claimed(path) as folder:
            return folder.secret

    assert secret(tmp_path / "a") == secret(tmp_path / "a") != secret(tmp_path / "b")
    assert (tmp_path / "a" / "secret").stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("KEDGE_SECRET", "given")
    assert secret(tmp_path / "c") == "given"
    assert not (tmp_path / "c" / "secret").exists()


def test_a_role_without_a_usable_redis_says_so_and_keeps_the_password_to_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("kedge.processes.check.CONNECT_SECONDS", 0.1)
    absent = refusal("worker", KEDGE_REDIS_URL=f"unix://:hunter2@{tmp_path}/socket")
    unreadable = refusal("worker", REDIS_URL="redis://:hunter2/x@127.0.0.1:1")

    assert "set KEDGE_REDIS_URL" in refusal("worker")
    assert "Start it, or correct --redis" in absent
    assert "percent-encode the password" in unreadable
    assert "hunter2" not in absent + unreadable


@pytest.mark.real_redis
def test_a_redis_that_evicts_is_refused(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.config_set("maxmemory-policy", "allkeys-lru")
        try:
            assert "maxmemory-policy noeviction" in refusal("aggregator", "--redis", redis_url)
        finally:
            client.config_set("maxmemory-policy", "noeviction")
    assert kedge("check", "--redis", redis_url).exit_code == 0


def test_a_redis_too_old_for_kedge_is_passed_over(tmp_path, monkeypatch):
    for name, version in {"redis-server": "6.0.16", "valkey-server": "8.0.1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho Server v={version} bits=64\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert installed_server() == str(tmp_path / "valkey-server")
