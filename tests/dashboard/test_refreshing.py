"""The page while calls arrive, and while the gateway is down."""

from playwright.async_api import expect

from tests.dashboard.conftest import IN_BROWSER
from tests.dashboard.visit import expect_spent, follow, visit
from tests.usage.conftest import record

pytestmark = IN_BROWSER


async def test_focus_stays_on_a_link_while_calls_arrive_and_move_its_row(page, site):
    await site.count(record(conversation="mine", cost_usd=1.0))
    await visit(page, site)
    link = page.get_by_role("link", name="mine")
    await link.focus()

    await site.count(record(conversation="dearer", cost_usd=5.0, tags={"user": "ci"}))
    await page.clock.fast_forward("01:00")

    await expect(page.locator("#conversations li a")).to_have_text(["dearer", "mine"])
    await expect(link).to_be_focused()


async def test_old_figures_are_called_stale_in_sight_and_never_stand_under_a_new_name(page, team):
    await team.count(record(tenant="red", cost_usd=1.0), record(tenant="blue", cost_usd=2.0))
    await visit(page, team, "tenant=red", "kedge_ops")
    await expect_spent(page, "$1.00")

    await page.locator("footer").scroll_into_view_if_needed()
    await team.client.server.close()
    await page.clock.fast_forward("01:00")
    await expect(page.get_by_text("may be out of date")).to_be_in_viewport(ratio=1)
    await expect(page.locator("h1")).not_to_be_in_viewport()

    await page.get_by_label("Tenant").select_option("blue")
    await expect(page.locator("#message h2")).to_have_text("The gateway does not answer.")
    await expect(page.locator("main")).not_to_contain_text("$")


async def test_a_refused_range_takes_the_old_figures_away(page, site):
    await site.count(record(cost_usd=1.0))
    await visit(page, site)
    await expect_spent(page, "$1.00")

    await visit(page, site, "period=2026-03-02..2026-03-01")

    await expect(page.locator("#message")).to_contain_text("the range ends before it begins")
    await expect(page.locator("main")).not_to_contain_text("$")
    await follow(page, "Go to the overview")
    await expect_spent(page, "$1.00")
