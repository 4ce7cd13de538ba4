"""A conversation, call by call."""

import time

from playwright.async_api import expect

from tests.dashboard.conftest import IN_BROWSER
from tests.dashboard.visit import ago, date_of, follow, missed, visit
from tests.usage.conftest import record

pytestmark = IN_BROWSER
TALK = "view=conversation&conversation=default:talk"


async def test_a_miss_opens_with_its_call_marked_and_explained_whatever_its_neighbours(page, site):
    await site.count(record(), missed("rerouted", "to fireworks", 0.5), missed("tools-changed", "grep added", 0.25))
    await visit(page, site)

    await page.locator("#misses li a").first.click()
    explanation = page.locator("#call")
    await expect(explanation).to_contain_text("The call went to another target")
    await expect(explanation).to_contain_text("What to change: If the first target failed")
    await expect(explanation).to_be_in_viewport(ratio=1)
    await expect(page.locator("#calls tr[aria-current] a")).to_have_text("Call 2")
    await expect(page.locator("#tokens .marked title")).to_contain_text("Call 2")
    await expect(page.locator("#tokens circle.lost")).to_have_count(2)
    await expect(page.locator("#tokens .slot text")).to_have_count(0)

    await page.locator("#tokens .slot").last.click()
    await expect(explanation.locator("h2")).to_have_text("Call 3: tools changed")


async def test_calls_keep_their_numbers_across_midnight_and_a_ping_has_none(page, site):
    await site.count(record(at=ago(1)), record(at=ago(1)), record(shape="keep-warm"), record())
    calls = page.locator("#calls tbody a")
    await visit(page, site, TALK)

    await expect(calls).to_have_text(["Call 1", "Call 2", "Ping", "Call 3"])
    await page.get_by_label("Period").select_option(label="Today")
    await expect(calls).to_have_text(["Ping", "Call 3"])


async def test_a_long_conversation_keeps_its_numbers_and_names_its_cut(page, start):
    site = await start(usage={"database_url": "off"})  # Redis keeps a day's last 500.
    await site.count(*(record(at=time.time() - 600 + second) for second in range(520)))
    calls = page.locator("#calls tbody a")
    await visit(page, site, TALK)

    await expect(calls.last).to_have_text("Call 520")
    await expect(page.locator(".pager")).to_contain_text("20 earlier requests of this period are not kept")
    for first in (321, 221, 121, 21):
        await follow(page.locator(".pager"), "Earlier")
        await expect(calls.first).to_have_text(f"Call {first}")
    await expect(page.locator("#Earlier")).to_have_count(0)


async def test_a_day_with_no_calls_is_told_from_one_whose_calls_are_gone(page, start):
    site = await start(usage={"call_days": 3})
    await site.count(record(at=ago(7)), record())
    await visit(page, site, TALK)

    await page.get_by_label("Period").select_option(label="Yesterday")
    await expect(page.locator("#message h2")).to_have_text("No calls in this period")
    await visit(page, site, f"{TALK}&period={date_of(site, 7)}")
    await expect(page.locator("#message h2")).to_have_text("This conversation's calls are not kept")
