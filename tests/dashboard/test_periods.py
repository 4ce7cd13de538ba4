"""Choosing a period, what is kept of it, and exporting it."""

from playwright.async_api import expect

from tests.dashboard.conftest import IN_BROWSER
from tests.dashboard.visit import ago, choose_dates, date_of, expect_spent, follow, press, visit
from tests.usage.conftest import record

pytestmark = IN_BROWSER


async def test_last_week_and_a_range_of_ones_own_each_have_a_control(page, site):
    await site.count(record(cost_usd=1.0), record(at=ago(7), cost_usd=2.0), record(at=ago(20), cost_usd=4.0))
    await visit(page, site)
    await expect_spent(page, "$1.00")

    await page.get_by_label("Period").select_option(label="Last week")
    await expect_spent(page, "$2.00")
    await choose_dates(page, date_of(site, 21), date_of(site, 1))
    await expect_spent(page, "$6.00")
    await choose_dates(page, date_of(site, 1), date_of(site, 21))
    await expect(page.get_by_role("dialog")).to_contain_text("The range ends before it begins.")


async def test_a_range_past_retention_says_what_is_kept(page, start):
    site = await start(usage={"retention_days": 30})
    await site.count(record(cost_usd=1.0))
    oldest = f"from before {date_of(site, 29):%b %-d, %Y}"

    for view in ("overview", "breakdown", "misses", "advice"):
        await visit(page, site, f"view={view}&period={date_of(site, 365)}..{date_of(site, 0)}")
        await expect(page.locator("#notices")).to_contain_text(f"Nothing is kept {oldest}, so this covers only")
        await visit(page, site, f"view={view}&period={date_of(site, 365)}..{date_of(site, 100)}")
        await expect(page.locator("#message h2")).to_have_text(f"Nothing is kept {oldest}")
    await follow(page, "Show the last 7 days")
    await expect(page.locator("#period")).to_have_value("7d")


async def test_exports_for_two_tenants_or_two_days_have_names_that_differ(page, team):
    await team.count(record(tenant="red"), record(tenant="blue"), record(tenant="blue", at=ago(1), model="older"))
    saved = {}

    for choice in ("tenant=red&period=today", "tenant=blue&period=today", "tenant=blue&period=yesterday"):
        await page.goto("about:blank")
        await visit(page, team, f"view=breakdown&group=model&{choice}", "kedge_ops")
        async with page.expect_download() as downloading:
            await press(page, "Download CSV")
        download = await downloading.value
        saved[download.suggested_filename] = (await download.path()).read_text().splitlines()[1].split(",")[0]

    today = date_of(team, 0)
    yesterday = date_of(team, 1)
    assert saved == {
        f"kedge-usage-red-by-model-{today}-{today}.csv": '"sonnet"',
        f"kedge-usage-blue-by-model-{today}-{today}.csv": '"sonnet"',
        f"kedge-usage-blue-by-model-{yesterday}-{yesterday}.csv": '"older"',
    }
