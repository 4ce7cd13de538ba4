import contextlib
import shutil
import time

import pytest
from playwright.async_api import async_playwright, expect

from shared.usage.record import Miss, Tokens
from tests.usage.conftest import DAY, record

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = '<img src=x onerror="document.title=1">&#:'
# Chromium's own services must find no host but the test's server.
LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@contextlib.asynccontextmanager
async def visit(site):
    """Fail on a script error, a breach of the CSP, or a request to anywhere else."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=LOOPBACK_ONLY)
        page, faults, requested = await browser.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        page.on("request", lambda request: requested.append(request.url))
        await page.goto(f"{site.url}/dashboard")
        yield page
        await browser.close()
    assert not faults, faults
    assert all(url.startswith(site.url) and "kedge_" not in url for url in requested)


async def test_the_files_need_no_key_and_come_with_a_strict_policy(team):
    for path in ("/dashboard", "/dashboard/", "/dashboard/app.js"):
        response = await team.client.get(path)
        policy = response.headers["content-security-policy"]
        assert (response.status, "default-src 'none'" in policy, "unsafe" in policy) == (200, True, False)
    for path in ("/dashboard/__init__.py", "/dashboard/..%2fapp.py"):
        assert (await team.client.get(path)).status == 404


@needs_chromium
async def test_a_collapse_is_shown_with_its_cause_and_names_stay_text(site):
    async with visit(site) as page:
        await expect(page.locator("#empty")).to_contain_text(f"ANTHROPIC_BASE_URL={site.url}")
        collapse = {"tokens": Tokens(cache_write=100), "miss": Miss("tools-changed", MARKUP, 90, 0.25)}
        await site.count(
            record(at=time.time() - 2 * DAY, conversation="dear", cost_usd=2.0, shape="no-tools"),
            record(conversation=MARKUP, model=MARKUP),
            record(conversation=MARKUP, model=MARKUP, **collapse),
            record(conversation=MARKUP, outcome="failed", tokens=Tokens(), cost_usd=0.0, baseline_usd=0.0),
            record(conversation="new", model="new", cost_usd=None),
        )
        await page.get_by_role("button", name="7 days").click()

        await expect(page.locator("#tiles .figure")).to_have_text(["> $2.20", "-$1.30", "52.5%", "$0.25"])
        await expect(page.locator("#notice")).to_contain_text("1 request of unknown price")
        await expect(page.locator("#spend .slot")).to_have_count(7)
        await expect(page.locator("#spend rect.lost")).to_have_count(1)
        await expect(page.locator("#shapes th")).to_have_text(["", "with-tools", "no-tools"])
        await expect(page.locator("#breakdown tr", has_text="new")).to_contain_text("unknown")
        await expect(page.locator("#breakdown")).to_contain_text(MARKUP)

        await page.locator("#conversation").select_option("default:dear")
        await expect(page.locator("#calls .slot")).to_have_count(1)
        await page.locator("#misses").get_by_role("button", name=MARKUP).click()
        await expect(page.locator("#calls text.lost")).to_have_text("tools-changed")
        heights = await page.locator("#calls rect.read").evaluate_all("all => all.map(bar => bar.getBBox().height)")
        assert heights[0] > 0
        assert heights[1:] == [0]
        await expect(page.locator("#call-table tbody tr")).to_have_count(3)
        assert await page.locator("main img").count() == 0

        async with page.expect_download() as download:
            await page.get_by_role("button", name="Download CSV").click()
        assert (await (await download.value).path()).read_text().startswith("key,requests,")

        await page.set_viewport_size({"width": 375, "height": 700})
        assert await page.evaluate("document.documentElement.scrollWidth") == 375


@needs_chromium
async def test_the_page_asks_for_a_key_and_shows_what_that_key_may_see(team):
    await team.count(record(tenant="red", cost_usd=1.0), record(tenant="blue", cost_usd=2.0))
    async with visit(team) as page:
        spend = page.locator("#tiles .figure").first

        async def enter(key):
            await page.locator("#key").fill(key)
            await page.keyboard.press("Enter")

        await enter("kedge_wrong")
        await expect(page.locator("#notice")).to_contain_text("does not know that key")
        await enter("kedge_red")
        await expect(spend).to_have_text("$1.00")
        await expect(page.locator("#tenant")).to_be_hidden()

        await page.get_by_role("button", name="Forget key").click()
        await enter("kedge_ops")
        await expect(spend).to_have_text("$3.00")
        await page.locator("#tenant").select_option("blue")
        await expect(spend).to_have_text("$2.00")
