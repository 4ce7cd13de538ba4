import asyncio
import json
import signal

from kedge.processes.supervisor import KEDGE
from tests.batches.team import PROVIDER_KEY, ask, openai_lines, requests, until
from tests.fleet import clean_environment


async def start(team, file):
    env = clean_environment(file.parent, KEDGE_KEY="kedge_main", ANTHROPIC_API_KEY=PROVIDER_KEY)
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    return await asyncio.create_subprocess_exec(*KEDGE, "batch", "run", file, "--url", team.fleet.url, env=env, **pipes)


async def run(team, file):
    process = await start(team, file)
    return (await process.communicate())[0].decode(), process.returncode


def saved(file):
    return sorted(json.loads(line)["custom_id"] for line in file.with_suffix(".results.jsonl").read_text().splitlines())


async def test_an_interrupted_run_is_picked_up_and_not_sent_again(team, tmp_path):
    file, team.remote.paused = tmp_path / "in.jsonl", True
    file.write_text("\r\n\r\n".join(map(json.dumps, requests("claude", 3))), encoding="utf-8-sig")
    first = await start(team, file)
    await first.stdout.readline()
    await until(lambda: team.remote.batches)
    first.send_signal(signal.SIGINT)
    await first.communicate()
    team.remote.paused = False

    said, status = await run(team, file)

    assert (status, saved(file)) == (0, ["r0", "r1", "r2"])
    assert "Picking up" in said and "3 at half price" in said
    assert [batch.headers["x-api-key"] for batch in team.remote.batches.values()] == [PROVIDER_KEY]
    assert not list(tmp_path.glob("*.pending"))


async def test_an_openai_file_has_its_errors_saved_too(team, tmp_path):
    (file := tmp_path / "in.jsonl").write_bytes(openai_lines([ask("fleet", "Hi"), {}]))
    said, status = await run(team, file)
    assert (status, saved(file), "1 of 2 succeeded" in said) == (3, ["r0", "r1"], True)
    assert "a model's name is required" in said
