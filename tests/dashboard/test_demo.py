"""`kedge demo --serve`, run once, on a machine with no Redis."""

import re
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from playwright.async_api import expect

from kedge.processes.supervisor import KEDGE
from tests.dashboard.conftest import IN_BROWSER
from tests.dashboard.visit import follow
from tests.fleet import clean_environment, wait_for
from tests.operate.launched import running

pytestmark = IN_BROWSER
CALL = re.compile(r"^ ?\d+ [\w-]+ +(\w+) +([\d,]+) +([\d,]+) +\$[\d.]+ +\$[\d.]+", re.M)
SAVING = re.compile(r"spent ~(\S+)\. Kedge saved ~(\S+): (\S+) less than ~(\S+),")


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """Ctrl-C must then end it, and leave no process or file behind."""
    home = tmp_path_factory.mktemp("demo")
    log = home / "log"
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, log.open("w") as output:
        env = clean_environment(home, PATH="", TMPDIR=scratch, KEDGE_REDIS_URL="not a URL")
        demo = subprocess.Popen([*KEDGE, "demo", "--serve"], env=env, cwd=home, stdout=output, stderr=output)
        try:
            wait_for(lambda: "KEDGE_KEY" in log.read_text() or demo.poll() is not None, seconds=110)
            assert demo.poll() is None, log.read_text()
            children = psutil.Process(demo.pid).children(recursive=True)
            [folder] = {Path(word) for child in children for word in child.cmdline() if word.endswith("kedge.toml")}
            yield log.read_text()
            demo.send_signal(signal.SIGINT)
            assert demo.wait(30) == 0
        finally:
            demo.kill()
        assert not list(Path(scratch).iterdir())
    assert not folder.parent.exists()
    assert not any(map(running, children))


def link_in(printed):
    return re.search(r"http://\S+/dashboard\S+", printed)[0]


async def test_each_providers_cache_holds_through_the_outage(printed):
    providers, sent, read = zip(*CALL.findall(printed), strict=True)

    assert providers == ("anthropic",) * 5 + ("fireworks",) * 4 + ("anthropic",) * 4
    assert read[:12] == ("0", *sent[:4], "0", *sent[5:8], sent[4], *sent[9:11])


async def test_terminal_and_page_give_one_saving_and_call_it_simulated(page, printed):
    words = " ".join(printed.split())
    spent, saved, share, direct = SAVING.search(words).groups()
    await page.goto(link_in(printed))

    await expect(page.locator("#cost_usd .figure")).to_have_text(f"≈{spent}")
    await expect(page.locator("#savings_usd")).to_contain_text(f"≈{saved}{share} less than ≈{direct} sent directly")
    await expect(page.locator("#cost_usd .change")).to_contain_text("in the 7 days before")
    await expect(page.locator("#banner")).to_contain_text("simulated")
    assert "providers are simulated" in words


async def test_each_view_shows_something_and_advice_names_who_has_each_habit(page, printed):
    await page.goto(link_in(printed))

    await page.locator("#misses li a").first.click()
    await expect(page.locator("#call")).to_contain_text("What to change")
    await expect(page.locator("#calls tr[aria-current] .badge")).to_be_visible()
    await follow(page, "Advice")
    for habit, user in {"system prompt": "developer-2", "same tools": "developer-3", "one model": "reviewer"}.items():
        await expect(page.locator("#advice li", has_text=habit)).to_contain_text(f"user {user}")
    await follow(page, "Budgets")
    await expect(page.locator("#key-budgets li", has_text="Nightly CI")).to_contain_text("left today")
    await follow(page, "Keys")
    await expect(page.locator("#keys tbody tr")).to_have_count(6)
