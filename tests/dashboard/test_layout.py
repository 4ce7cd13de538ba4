"""Every view at both widths and in both themes, with names as long as users' are."""

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

from tests.dashboard.conftest import DESKTOP, IN_BROWSER, PHONE
from tests.dashboard.visit import ago, missed, press, visit
from tests.usage.conftest import TENANTS, record

pytestmark = IN_BROWSER
MODELS = [f"accounts/fireworks/models/qwen3_coder_480b_a35b_instruct_{ending}" for ending in ("0725", "0912")]
VIEWS = {
    "view=overview": "#tiles",
    "view=breakdown&group=model&tag:user=ci": "#breakdown",
    "view=misses": "#causes",
    "view=advice": "#advice",
    "view=budgets": "#tenant-budgets",
    "view=keys": "#keys",
    "conversation=red:talk&call=dear": "#call",
}
VIOLATIONS = """async () => (await axe.run({resultTypes: ["violations"]})).violations.map(
    ({help, nodes}) => [help, nodes.map(({html}) => html)]
)"""
# Text that runs past the side of the screen or of its card, or that its own box cuts short.
CUT_OFF = """() => [...document.querySelectorAll("main :is(.name, .amount, td, p), dialog *")].filter((each) => {
    const edge = each.closest(".card, dialog")?.getBoundingClientRect().right ?? innerWidth;
    const isClipped = each.clientWidth > 1 && each.scrollWidth > each.clientWidth + 1;
    return isClipped || each.getBoundingClientRect().right > Math.min(edge, innerWidth);
}).map((each) => each.textContent)"""


async def crowded(start):
    tenants = TENANTS | {"red": TENANTS["red"] | {"budget_usd": 5000}, "blue": TENANTS["blue"] | {"budget_usd": 0}}
    site = await start(tenants=tenants, usage={"dashboard_banner": "Staging"})
    labels = {"tenant": "red", "session": "0f" * 32, "tags": {"user": "ci", "repo": "monorepo_" * 7}}
    await site.count(
        record(at=ago(8), model=MODELS[0], **labels),
        missed("tools-changed", "grep added", 2.0, id="dear", model=MODELS[0], cost_usd=1234.0, **labels),
        missed("expired", "after 9 min", 1.0, model=MODELS[1], target_model=MODELS[1], cost_usd=3.0, **labels),
    )
    return site


async def faults(page):
    """In two passes: a wide, light page and a narrow, dark one. Colours do not depend on the width."""
    found = []
    for size, theme in ((DESKTOP, "light"), (PHONE, "dark")):
        await page.set_viewport_size(size)
        await page.emulate_media(color_scheme=theme)
        found += await page.evaluate(VIOLATIONS)
        found += await page.evaluate(CUT_OFF)
        assert await page.evaluate("document.documentElement.scrollWidth") == size["width"]
    return found


async def test_every_view_fits_and_passes_the_accessibility_check(page, start):
    site = await crowded(start)
    await visit(page, site)
    await expect(page.locator("#sign-in")).to_be_visible()
    await page.evaluate(Axe().axe_script)  # Once, as no view loads the page anew.
    assert await faults(page) == []

    for fragment, part in VIEWS.items():
        await visit(page, site, fragment, "kedge_ops")
        await expect(page.locator(part)).to_be_visible()
        assert await faults(page) == [], fragment

    await visit(page, site, "view=keys")
    await press(page, "New key")
    assert await faults(page) == []


async def test_on_a_phone_each_cost_stands_beside_its_name(page, start):
    site = await crowded(start)
    await page.set_viewport_size(PHONE)
    lists = {
        "view=misses": ("#misses .line", ["Tools changed", "$2.00", "Cache expired", "$1.00"]),
        "view=breakdown&group=model": ("#breakdown tbody tr", [MODELS[0], "$1,234.00", MODELS[1], "$3.00"]),
        "conversation=red:talk": ("#calls tbody tr", ["Call 2", "$1,234.0000", "Call 3", "$3.0000"]),
    }

    for fragment, (rows, texts) in lists.items():
        await visit(page, site, fragment, "kedge_ops")
        cells = page.locator(f"{rows} > :nth-child(-n + 2)")
        await expect(cells).to_contain_text(texts)
        boxes = [await cell.bounding_box() for cell in await cells.all()]
        for name, cost in zip(boxes[::2], boxes[1::2], strict=True):
            assert abs(name["y"] - cost["y"]) < 5
            assert name["x"] + name["width"] <= cost["x"] <= PHONE["width"] - cost["width"]
        assert await page.evaluate(CUT_OFF) == []
