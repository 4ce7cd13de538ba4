"""Signing in, what members and admins see, and managing keys."""

from playwright.async_api import expect

from tests.dashboard.conftest import IN_BROWSER, MARKUP
from tests.dashboard.visit import expect_spent, follow, press, visit
from tests.usage.conftest import record

pytestmark = IN_BROWSER


async def sign_in(page, key):
    await page.get_by_label("Your Kedge key").fill(key)
    await page.keyboard.press("Enter")


async def test_the_page_asks_for_a_key_and_shows_what_that_key_may_see(page, team):
    await team.count(record(tenant="red", cost_usd=1.0), record(tenant="blue", cost_usd=2.0))
    await visit(page, team)

    await sign_in(page, "kedge_“wrong”")
    await expect(page.get_by_role("alert")).to_contain_text("does not know that key")
    await sign_in(page, " kedge_red ")
    await expect_spent(page, "$1.00")
    await expect(page.locator("#tenant, #tab-keys")).to_have_count(0)

    await press(page, "Sign out")
    await sign_in(page, "kedge_ops")
    await expect_spent(page, "$3.00")
    await page.get_by_label("Tenant", exact=True).select_option("blue")
    await expect_spent(page, "$2.00")


async def test_a_member_has_a_way_on_from_any_link_of_an_admin(page, team):
    await team.count(record(tenant="red", cost_usd=1.0), record(tenant="blue", cost_usd=2.0))

    for link in ("tenant=blue", "view=keys", "conversation=blue:talk"):
        await visit(page, team, link, "kedge_red")
        await follow(page, "Show my own usage")
        await expect_spent(page, "$1.00")
        assert "kedge_" not in page.url


async def test_an_admin_makes_a_key_finds_its_spend_and_budget_and_revokes_it(page, team):
    await visit(page, team, "view=keys", "kedge_ops")
    dialog = page.get_by_role("dialog")
    await press(page, "New key")
    await dialog.get_by_label("Name").fill(MARKUP)
    await dialog.locator("[name=tenant]").select_option("red")
    await dialog.get_by_label("Budget in dollars").fill("12.5")
    await dialog.get_by_label("Tags").fill("reviewer")
    await press(dialog, "Make key")
    await expect(dialog.get_by_role("alert")).to_contain_text("NAME=VALUE")
    await dialog.get_by_label("Tags").fill("user=reviewer, repo=api")
    await press(dialog, "Make key")
    secret = {"x-api-key": await dialog.locator("pre").inner_text()}
    await press(dialog, "Done")

    made = (await (await team.client.get("/v1/whoami", headers=secret)).json())["key"]
    assert (made["tenant"], made["tags"], made["admin"]) == ("red", {"user": "reviewer", "repo": "api"}, False)
    assert secret["x-api-key"] not in await page.content()

    await team.count(record(tenant="red", key=made["id"], cost_usd=1.5), record(tenant="red"))
    await follow(page, "Budgets")
    await expect(page.locator("#key-budgets .line")).to_have_text(f"{MARKUP}$0.00 of $12.50")
    await follow(page, "Keys")
    row = page.locator("#keys tr", has_text=made["id"])
    await expect(row.locator("td").nth(1)).to_have_text("$1.50")

    await row.get_by_role("button").click()
    await press(dialog, "Revoke key")
    await expect(row).to_contain_text("revoked")
    assert (await team.client.get("/v1/whoami", headers=secret)).status == 401
