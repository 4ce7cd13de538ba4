import asyncio
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import aiohttp
import psutil
import pytest

from kedge.supervisor import KEDGE
from tests.fleet import clean_environment
from tests.operate.launched import running, until

ROW = re.compile(r"^ ?\d+ \w+ +(\w+)" + r" +([\d,]+) +([\d,]+) +\$([\d.]+)" * 2, re.M)


async def test_the_demo_reroutes_agrees_with_its_dashboard_and_leaves_nothing_behind(tmp_path):
    log = tmp_path / "log"
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, log.open("w") as output:
        env = clean_environment(tmp_path, PATH="", TMPDIR=scratch, KEDGE_REDIS_URL="not a URL")  # And so no Redis.
        demo = subprocess.Popen([*KEDGE, "demo", "--serve"], env=env, cwd=tmp_path, stdout=output, stderr=output)
        try:
            await until(lambda: "/dashboard" in log.read_text() or demo.poll() is not None)
            printed, children = log.read_text(), psutil.Process(demo.pid).children(recursive=True)
            rows = [(name, *(float(each.replace(",", "")) for each in rest)) for name, *rest in ROW.findall(printed)]
            shapes = await summary(re.search(r"(http://\S+)/dashboard", printed)[1])
            demo.send_signal(signal.SIGINT)
            await until(lambda: demo.poll() is not None)
        finally:
            demo.kill()
        assert (demo.returncode, list(Path(scratch).iterdir())) == (0, [])
    assert children and not any(map(running, children))

    providers, prompts, cached, costs, direct_prompts, direct_cached, direct_costs = zip(*rows, strict=True)
    assert providers == ("anthropic",) * 5 + ("fireworks",) * 4 + ("anthropic",) * 4
    for sent, read in ((prompts, cached), (direct_prompts, direct_cached)):
        # Each call reads all that its provider was last sent, on both sides.
        assert read[:12] == (0, *sent[:4], 0, *sent[5:8], sent[4], *sent[9:11])
    assert sum(costs) < sum(direct_costs)
    assert set(shapes) == {"with-tools", "no-tools"}
    assert sum(row["cache_read_tokens"] for row in shapes.values()) == sum(cached)
    assert sum(row["cost_usd"] for row in shapes.values()) == pytest.approx(sum(costs), abs=0.0007)
    assert "simulated" in printed


async def summary(url):
    while True:
        async with aiohttp.request("GET", f"{url}/v1/usage/summary?period=7d&group_by=shape") as response:
            shapes = {row["key"]: row for row in (await response.json())["rows"]}
        if "no-tools" in shapes:  # The last call.
            return shapes
        await asyncio.sleep(0.1)
