"""What a visitor does, and what the page then shows."""

import time
from datetime import datetime

from playwright.async_api import expect

from shared.usage.record import Miss, Tokens
from tests.usage.conftest import DAY, record


async def visit(page, site, fragment="", key=None):
    await page.goto(f"{site.url}/dashboard#{fragment}" + (f"&sign-in={key}" if key else ""))


async def follow(scope, name):
    await scope.get_by_role("link", name=name, exact=True).click()


async def press(scope, name):
    await scope.get_by_role("button", name=name, exact=True).click()


async def choose_dates(page, first, last):
    await page.locator("#dates").click()
    await page.get_by_label("From", exact=True).fill(str(first))
    await page.get_by_label("To", exact=True).fill(str(last))
    await press(page, "Show")


async def expect_spent(page, amount):
    await expect(page.locator("#cost_usd .figure")).to_have_text(amount)


def ago(days):
    return time.time() - days * DAY


def date_of(site, days_ago):
    return datetime.fromtimestamp(ago(days_ago), site.settings.timezone).date()


def missed(cause, detail, dollars, **changes):
    return record(tokens=Tokens(cache_write=9000), miss=Miss(cause, detail, 8000, dollars), **changes)
