"""One Chromium for all of these tests, which therefore share an event loop: mark each module with `IN_BROWSER`."""

import contextlib
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.usage.conftest import TENANTS, open_site

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
IN_BROWSER = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]
# Chromium's own services must find no host but the test's server.
LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
PHONE = {"width": 390, "height": 800}
DESKTOP = {"width": 1280, "height": 800}
MARKUP = '<img src=x onerror="document.title=1">&#:'

expect.set_options(timeout=20_000)


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def tab():
    """A new tab costs more than most tests do. Each site has a port, and so a storage, of its own."""
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=[*LOOPBACK_ONLY, "--disable-gpu"])
        page = await browser.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        page.on("request", lambda request: "kedge_" in request.url and faults.append(request.url))
        await page.clock.install()
        yield page, faults


@pytest_asyncio.fixture(loop_scope="session")
async def page(tab):
    """Fails the test on a script error, a breach of the page's policy, or a key in a URL."""
    page, faults = tab
    faults.clear()
    await page.set_viewport_size(DESKTOP)
    await page.emulate_media(color_scheme="light")
    yield page
    await page.goto("about:blank")
    assert not faults


@pytest_asyncio.fixture(loop_scope="session")
async def start(redis_url, tmp_path):
    """`await start(**config)` gives a site. It has a database, unless its `usage` says otherwise."""
    async with contextlib.AsyncExitStack() as running:

        async def start(**config):
            usage = {"database_url": f"sqlite:///{tmp_path}/usage.sqlite"} | config.get("usage", {})
            return await running.enter_async_context(open_site(redis_url, **config | {"usage": usage}))

        yield start


@pytest_asyncio.fixture(loop_scope="session")
async def site(start):
    return await start()


@pytest_asyncio.fixture(loop_scope="session")
async def team(start):
    return await start(tenants=TENANTS)
