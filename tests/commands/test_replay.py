import asyncio
import json
import subprocess
import tomllib
from datetime import UTC, datetime

import pytest

from kedge.processes.supervisor import KEDGE
from kedge.replay import read, report, trials
from kedge.replay.player import play
from kedge.replay.recorded import Notes
from kedge.replay.trials import Mix
from kedge.simulator.server import Simulator
from shared.config.settings import Config
from tests.fleet import clean_environment

START = 1_790_000_000
MODEL = "claude-sonnet-4-6"
RULES = "Be brief. " * 700
ROWS = json.dumps([{"id": n, "state": "open", "owner": f"user{n}"} for n in range(60)], indent=2)


def turn(kind, uuid, parent, second, content, facts=None, **message):
    time = datetime.fromtimestamp(START + second, UTC).isoformat()
    line = {"type": kind, "uuid": uuid, "parentUuid": parent, "timestamp": time}
    return line | {"message": {"role": kind, "content": content} | message} | (facts or {})


def user(uuid, parent, second, content, **facts):
    return turn("user", uuid, parent, second, content, facts)


def reply(uuid, parent, second, block, name=None, model=MODEL, usage=None, **facts):
    usage = usage or {"input_tokens": 3, "cache_creation_input_tokens": 8000, "output_tokens": 50}
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    return turn("assistant", uuid, parent, second, [block], facts, id=name or uuid, model=model, usage=usage)


def call(name):
    return {"type": "tool_use", "id": name, "name": "query", "input": {}}


def result(name, text="ok"):
    return [{"type": "tool_result", "tool_use_id": name, "content": text}]


def chatting(seconds, **facts):
    """A transcript with a question and its answer at each of these times."""
    pairs = [
        (user(f"u{n}", f"a{n - 1}" if n else None, at, f"Why {n}?"), reply(f"a{n}", f"u{n}", at + 1, "So.", **facts))
        for n, at in enumerate(seconds)
    ]
    return [line for pair in pairs for line in pair]


def request(turns, model=MODEL, **fields):
    messages = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}"} for n in range(2 * turns - 1)]
    return {"model": model, "max_tokens": 99, "system": RULES, "messages": messages} | fields


def outline(recorded):
    names = ("text", "id", "tool_use_id")
    messages = recorded.body()["messages"]
    return [" ".join(next(filter(None, map(block.get, names))) for block in each["content"]) for each in messages]


@pytest.fixture
def save(tmp_path):
    def save(lines, name="calls.jsonl"):
        encoded = [line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines]
        (tmp_path / name).write_bytes(b"\n".join(encoded))
        return tmp_path / name

    return save


async def replayed(*paths, **config):
    notes, settings = Notes(), Config.model_validate(config)
    calls = read(paths, notes)
    return report.summary(settings, await play(settings, calls, calls[0].at, notes), notes)


def test_a_transcript_gives_the_requests_that_claude_code_sent(save):
    lines = [
        {"type": "summary", "summary": "A title", "leafUuid": "x"},
        user("u1", None, 0, "Go"),
        {"type": "attachment", "uuid": "x1", "parentUuid": "u1", "rendered": [{"content": "Reminder"}]},
        reply("a1", "x1", 1, "Looking", "m1"),
        reply("a2", "a1", 1, call("t1"), "m1"),
        reply("a3", "a2", 1, call("t2"), "m1"),
        user("r1", "a2", 2, result("t1")),
        user("r2", "a3", 2, result("t2")),
        user("s1", None, 3, "Subtask", isSidechain=True),
        reply("s2", "s1", 4, "Did it", isSidechain=True),
        reply("a4", "r2", 5, "Done"),
        user("u2", "a4", 6, "More"),
        reply("e1", "u2", 7, "API Error", model="<synthetic>"),
        user("u3", "e1", 8, "Again", isMeta=True),
        reply("a5", "u3", 9, "Fine"),
        user("u4", "a4", 10, "Rewound"),
        reply("a6", "u4", 11, "Other"),
        {"type": "system", "subtype": "compact_boundary", "uuid": "c", "parentUuid": None, "logicalParentUuid": "a6"},
        user("u5", "c", 12, "Summary", isCompactSummary=True),
        reply("a7", "u5", 13, "On"),
    ]
    notes, loop = Notes(), ["Go Reminder", "Looking t1 t2", "t1 t2"]

    calls = read((save(lines), save(lines[:11], "fork.jsonl")), notes)

    assert [outline(each) for each in calls] == [
        ["Go Reminder"],
        loop,
        ["Subtask"],
        [*loop, "Done", "More Again"],
        [*loop, "Done", "Rewound"],
        ["Summary"],
    ]
    assert [each.at - START for each in calls] == [0, 2, 3, 8, 10, 12]
    assert not notes.skipped


def test_a_recorded_system_prompt_tools_and_settings_are_used(save):
    shape = {"system": [{"type": "text", "text": "Rules"}], "tools": [{"name": "Read"}]}
    lines = [
        user("u", None, 0, "Go"),
        {"type": "api-request-shape", "shapeHash": "h", "shape": shape},
        {"type": "api-request", "id": "r", "shapeHash": "h", "params": {"max_tokens": 7, "betas": ["b"]}},
        reply("a", "u", 1, "Done", requestRef="r"),
    ]
    [only] = read((save(lines),), Notes())
    marker = {"cache_control": {"type": "ephemeral"}}

    assert only.body() == {
        "model": MODEL,
        "max_tokens": 7,
        "system": [{"type": "text", "text": "Rules"} | marker],
        "tools": [{"name": "Read"}],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Go"} | marker]}],
    }


async def test_kedge_gets_no_credit_for_claude_codes_markers_and_an_expiry_is_priced(save):
    found = await replayed(save(chatting([0, 60, 660])))

    without, [first, expired] = found["bills"]["without"], found["misses"]
    assert found["bills"]["with"] == pytest.approx(without)
    assert without["cache_read"] == pytest.approx(8000, rel=0.02)  # The filler, once.
    assert without["output"] == 150
    assert (first["cause"], expired["cause"], expired["line"]) == ("first-call", "expired", 6)
    assert expired["cost_usd"] == pytest.approx(expired["tokens"] * (3.75 - 0.3) / 1e6)


async def test_a_transcript_recorded_with_the_long_lifetime_keeps_it_without_kedge(save):
    usage = {"cache_creation_input_tokens": 8000, "cache_creation": {"ephemeral_1h_input_tokens": 8000}}
    without = (await replayed(save(chatting([0, 1800], usage=usage))))["bills"]["without"]

    assert without["cache_read"] > 7900 and without["cache_write_long"] == without["cache_write"]


async def test_compression_shows_in_the_bill(save):
    lines = [user("u", None, 0, "Go"), reply("a", "u", 1, call("t")), user("r", "a", 2, result("t", ROWS))]
    path = save([*lines, reply("b", "r", 3, "Done")])

    safe, off = (await replayed(path))["bills"], (await replayed(path, compression={"level": "off"}))["bills"]

    assert safe["with"]["cache_write"] < safe["without"]["cache_write"] - 500
    assert off["with"] == pytest.approx(safe["without"])


async def test_pings_are_played_in_virtual_time_and_billed(save):
    path = save(chatting(range(0, 12 * 400, 400)))

    bills = (
        await replayed(path, cache={"keep_warm": True}, providers={"anthropic": {"long_cache_ttl_seconds": None}})
    )["bills"]

    assert bills["without"]["cache_read"] == 0
    assert 0 < bills["pings"]["cache_read"] < bills["with"]["cache_read"]
    assert bills["pings"]["cost_usd"] < bills["with"]["cost_usd"] < bills["without"]["cost_usd"]


@pytest.mark.parametrize("dialect", ["chat", "responses"])
async def test_bare_openai_requests_meet_an_automatic_cache_either_way(save, dialect):
    histories = [[{"role": "system", "content": RULES}, *request(n)["messages"]] for n in (1, 2)]
    field = "messages" if dialect == "chat" else "input"

    bills = (await replayed(save([{"model": "gpt-4.1", field: each, "stream": True} for each in histories])))["bills"]

    assert bills["without"]["cache_read"] > 2000 and bills["without"]["cache_write"] == 0
    assert bills["with"] == pytest.approx(bills["without"])


async def test_files_are_interleaved_by_time(save):
    def at(*turns):
        return [{"time": START + 200 * n, "body": request(n, cache_control={"type": "ephemeral"})} for n in turns]

    found = await replayed(save(at(1, 3), "odd.jsonl"), save(at(2, 4), "even.jsonl"))

    assert [miss["cause"] for miss in found["misses"]] == ["first-call"]
    assert found["bills"]["without"]["cache_read"] > 3 * 2100


async def test_bad_lines_are_named_and_the_rest_is_replayed(save):
    lines = [
        b"\xef\xbb\xbf" + json.dumps(request(1)).encode() + b"\r",
        b"",
        b'{"model": "cut',
        b'{"model": "caf\xe9"}',
        [1],
        {"time": "yesterday", "body": request(1)},
        request(1, messages=[7]),
        b"[" * 100_000,
        {"type": "assistant", "uuid": "a"},
        request(1, temperature=float("nan")),
        request(2),
    ]
    found = await replayed(save(lines))

    assert found["calls"] == 2
    assert [each["line"] for each in found["skipped"]] == [3, 4, 5, 6, 7, 8, 9, 10]
    assert "UTF-8" in found["skipped"][1]["reason"] and "time" in found["skipped"][3]["reason"]


async def test_an_unknown_price_is_not_zero_and_names_stay_text(save, capsys):
    tools = [[{"name": name, "input_schema": {}}] for name in ("a", "[red]\x1b[2J")]
    found = await replayed(save([request(n, "[bold]mine", tools=tools[n - 1]) for n in (1, 2)], "\x1b[1m.jsonl"))
    capsys.readouterr()

    report.show(found)

    printed = capsys.readouterr().out
    assert found["bills"]["with"]["cost_usd"] is found["bills"]["without"]["cost_usd"] is None
    assert "[bold]mine" in printed and r"[red]\x1b[2J added" in printed and r"\x1b[1m.jsonl" in printed
    assert "$" not in printed and "\x1b" not in printed


async def test_the_command_calls_neither_a_configured_provider_nor_a_proxy(save, tmp_path):
    async with Simulator() as outside:
        (tmp_path / "kedge.toml").write_text(f"""
            [providers.anthropic]
            base_url = "{outside.url}"
            api_key_env = "NOT_SET"
            by_model.sonnet.base_url = "{outside.url}"
        """)
        env = clean_environment(tmp_path, http_proxy=outside.url)
        command = [*KEDGE, "replay", "--json", "--config", "kedge.toml", save([request(1), b"?", request(2)])]
        done = await asyncio.to_thread(subprocess.run, command, env=env, cwd=tmp_path, capture_output=True, text=True)

    assert (outside.calls, outside.rejections) == ([], [])
    assert json.loads(done.stdout)["calls"] == 2
    assert "line 2: skipped" in done.stderr and "Replaying calls" in done.stderr


def ended_with(folder, path, *options):
    done = subprocess.run([*KEDGE, "replay", path, *options], env=clean_environment(folder), capture_output=True)
    return tomllib.loads(done.stdout.decode().rpartition(":\n\n")[2])


def test_a_replay_ends_with_the_config_that_would_have_saved_most(save, tmp_path):
    listing = "\n".join(f"def step_{n}(rows): return sorted(rows, key=weight_{n * 37})" for n in range(200))
    lines = [user("r0", None, 0, "Go")]
    for n in range(1, 5):
        lines += [reply(f"a{n}", f"r{n - 1}", 400 * n - 399, call(f"t{n}") | {"input": {"page": n}})]
        lines += [user(f"r{n}", f"a{n}", 400 * n, result(f"t{n}", f"Page {n}\n{listing}"))]

    best = ended_with(tmp_path, save(lines))

    assert best == {"cache": {"keep_warm": True}, "compression": {"level": "dedupe"}}


async def test_no_setting_is_advised_that_saves_nothing(save, capsys):
    calls = read((save(chatting([0, 10, 20])),), Notes())
    mixes = [Mix.of(Config()), *trials.alternatives(Config())]

    found = trials.summary({mix: await play(mix.applied_to(Config()), calls, START, Notes()) for mix in mixes})

    assert len(found["configs"]) == 4
    assert found["best"]["is_given"]
    trials.show(found)
    assert capsys.readouterr().out.endswith("No config would have made a clear saving on these calls.\n")
