"""The first screen, filters, and the URLs of views."""

import subprocess

from playwright.async_api import expect

from tests.dashboard.conftest import IN_BROWSER, MARKUP
from tests.dashboard.visit import ago, expect_spent, follow, missed, visit
from tests.usage.conftest import record

pytestmark = IN_BROWSER


async def test_the_first_screen_has_spend_saving_change_and_the_top_advice(page, site):
    await site.count(
        record(at=ago(8), cost_usd=2.0, baseline_usd=4.0),
        missed("system-changed", "block 0", 0.25, cost_usd=1.0, baseline_usd=1.0, tags={"user": "ci"}),
        missed("tools-changed", "grep added", 0.75, cost_usd=2.0, baseline_usd=3.0, tags={"user": "reviewer"}),
    )
    await visit(page, site)

    await expect(page.locator("#tiles .figure")).to_have_text(["$3.00", "$1.00", "0.0%", "$1.00"])
    await expect(page.locator("#cost_usd .change")).to_contain_text("up 50.0%from $2.00 in the 7 days before")
    await expect(page.locator("#savings_usd .note")).to_have_text("25.0% less than $4.00 sent directly")
    top = page.locator("#advice li").first
    await expect(top).to_contain_text("Save $0.75Send the same tools")
    await expect(top).to_be_in_viewport(ratio=1)
    await expect(page.locator("#spend .slot")).to_have_count(7)
    await expect(page.locator("#banner")).to_be_hidden()

    await top.get_by_role("link").click()
    await page.get_by_role("link", name="See these calls").first.click()
    await expect(page.locator("#misses li")).to_contain_text(["grep added"])
    await expect(page.locator("#misses li")).to_have_count(1)


async def test_estimates_are_marked_and_neither_an_unknown_price_nor_a_loss_is_hidden(page, site):
    await site.count(
        record(model="listed", cost_usd=3.0, baseline_usd=1.0),
        record(model="guessed", cost_usd=2.0, baseline_usd=3.0, price_is_estimated=True),
        record(model="new", cost_usd=None, baseline_usd=None),
    )
    await visit(page, site)

    await expect_spent(page, "> ≈$5.00")
    await expect(page.locator("#savings_usd")).to_contain_text("≈\N{MINUS SIGN}$1.0025.0% more than ≈$4.00")
    await expect(page.locator("#notices")).to_contain_text("leave out 1 request of unknown price")
    await expect(page.locator("#by-model .line")).to_have_text(["listed$3.00", "guessed≈$2.00", "newunknown"])
    await page.locator("#conversations li a").click()
    await expect(page.locator("#calls td:nth-child(2)")).to_have_text(["$3.0000", "≈$2.0000", "unknown"])


async def test_a_first_few_cents_keep_their_digits(page, site):
    await site.count(record(cost_usd=0.00002, baseline_usd=0.00002), record(cost_usd=0.0104, baseline_usd=0.0162))
    await visit(page, site)

    await expect(page.locator("#savings_usd")).to_contain_text("$0.005835.8% less than $0.016")
    await expect(page.locator("#spend text:not(.label)")).to_have_text(["$0", "$0.005", "$0.01", "$0.015", "$0.02"])
    await page.locator("#conversations li a").click()
    await expect(page.locator("#calls td:nth-child(2)")).to_have_text(["$0.00002", "$0.0104"])


async def test_any_row_is_a_filter_and_its_name_stays_text(page, site):
    labels = {"model": MARKUP, "session": MARKUP, "key": "key_1", "tags": {"user": MARKUP, "repo": "a&b=c"}}
    await site.count(record(cost_usd=1.0, **labels), record(cost_usd=2.0))
    rows = {"Person": MARKUP, "Repository": "a&b=c", "Session": MARKUP, "Key": "key_1", "Model asked for": MARKUP}

    for field, value in rows.items():
        await visit(page, site, "view=breakdown")
        await follow(page.locator(".choices"), field)
        await expect(page.locator("#breakdown th").first).to_have_text(field)
        await follow(page.locator("#breakdown"), value)
        await expect_spent(page, "$1.00")
        assert await page.locator("main img").count() == 0
    await page.get_by_role("link", name=f"Remove the filter Model asked for {MARKUP}").click()
    await expect_spent(page, "$3.00")


async def test_filters_add_up_and_a_view_comes_back_from_its_url(page, site):
    calls = [("ci", "api", 1.0), ("ci", "web", 2.0), ("reviewer", "api", 4.0)]
    await site.count(*(record(cost_usd=cost, tags={"user": user, "repo": repo}) for user, repo, cost in calls))
    await visit(page, site, "period=30d")

    await follow(page, "ci")
    await expect_spent(page, "$3.00")
    await follow(page, "api")
    await expect_spent(page, "$1.00")
    await follow(page, "Breakdown")
    await page.reload()
    await expect(page.locator("#breakdown td:nth-child(2)")).to_have_text(["$1.00"])
    await expect(page.locator("#period")).to_have_value("30d")
    await page.go_back()
    await expect_spent(page, "$1.00")


async def test_links_from_the_released_dashboard_still_open(page, team):
    await team.count(record(tenant="red", conversation="a:b", cost_usd=1.0), record(tenant="blue", cost_usd=2.0))

    for group in ("model", "provider", "tenant", "conversation", "cause"):
        await visit(page, team, f"period=today&group={group}&tenant=red", "kedge_ops")
        await expect(page.locator("#breakdown h2")).to_contain_text(f"By {group}")
        await expect(page.locator("#breakdown td:nth-child(2)")).to_have_text(["$1.00"])
    await visit(page, team, "period=7d&group=model&conversation=red%3Aa%3Ab")
    await expect(page.locator("#calls td:nth-child(2)")).to_have_text(["$1.0000"])


async def test_with_redis_alone_the_totals_show_and_the_page_says_what_a_database_adds(page, start):
    site = await start(usage={"database_url": "off"})
    await site.count(missed("expired", "after 9 min", 0.5, cost_usd=1.0))
    await visit(page, site)

    await expect_spent(page, "$1.00")
    await expect(page.locator("#advice")).to_contain_text("usage.database_url")
    await follow(page, "Cache expired")
    await expect(page.locator("#call h2")).to_have_text("Call 1: cache expired")
    await visit(page, site, "tag:user=ci")
    await follow(page, "Show all usage")
    await expect_spent(page, "$1.00")


async def test_the_empty_pages_lines_set_up_a_shell(page, site):
    await visit(page, site)
    lines = await page.locator("#message pre", has_text="BASE_URL").inner_text()

    shell = subprocess.run(["/bin/sh", "-c", f"{lines}\n/usr/bin/env"], env={}, capture_output=True, text=True)

    assert {f"ANTHROPIC_BASE_URL={site.url}", f"OPENAI_BASE_URL={site.url}/v1"} <= set(shell.stdout.splitlines())
