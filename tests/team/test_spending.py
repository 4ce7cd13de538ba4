"""Budgets as an admin sees them, their alerts, and what a call holds of them."""

import asyncio
import base64
import io
import re
from datetime import UTC, datetime, timedelta

import pytest
from pypdf import PdfWriter

from kedge.simulator import Reply
from shared.config.settings import Config
from shared.redis import keys
from shared.redis.store import Store
from shared.server.role import Launch, Process
from tests.team.conftest import KEYS
from tests.trust.client import question, until
from workers.spending.budget_alerts import BudgetAlerts


def pdf(pages):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(file)
    return base64.b64encode(file.getvalue()).decode()


def document(**source):
    return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf"} | source}


async def test_spending_shows_by_tenant_and_key_and_in_the_metrics(admin, provider):
    provider.respond = lambda _: Reply(" word" * 90)
    made = await admin.make(tenant="capped", name="intern", budget_usd=2)
    for key in (made["key"], KEYS["capped"]):
        assert (await admin.ask(key)).normal

    tenant, own = (await admin.json("/v1/budgets", key=made["key"]))["data"]

    assert (tenant["key"], tenant["spent_usd"], tenant["left_usd"], tenant["held_usd"]) == (None, 0.18, 99.82, 0)
    assert (own["key_name"], own["spent_usd"], own["left_usd"]) == ("intern", 0.09, 1.91)
    assert timedelta() < datetime.fromisoformat(tenant["resets_at"]) - datetime.now(UTC) <= timedelta(days=1)
    assert datetime.fromisoformat(own["resets_at"]).day == 1
    assert own in (await admin.json("/v1/budgets"))["data"]
    assert (await admin.json("/v1/budgets", key=KEYS["capped"]))["data"] == [tenant]
    assert (await admin.json("/v1/budgets", key=KEYS["crew"]))["data"] == []
    shown = (await admin.get("/metrics", key=KEYS["capped"])).body.decode()
    assert sum(map(float, re.findall(r"^kedge_cost_usd_total\S+ (.*)", shown, re.M))) == pytest.approx(0.18)
    assert "kedge_savings_usd{" in shown


async def test_the_webhook_hears_of_each_threshold_and_of_the_first_refusal(admin, provider, listener, fleet):
    def heard():
        return [alert for alert in listener.alerts if alert["key"] == made["id"]]

    provider.respond = lambda _: Reply(" word" * 90)
    made = await admin.make(name="<!channel>", budget_usd=0.2)

    assert [(await admin.ask(made["key"])).status for _ in range(4)] == [200, 200, 429, 429]

    await until(lambda: len(heard()) >= 3)
    kinds = [(alert["type"], alert["percent"]) for alert in heard()]
    assert kinds == [("budget.threshold", 50), ("budget.threshold", 80), ("budget.refused", None)]
    assert "(&lt;!channel&gt;) has reached 80% of its budget: $0.18 of $0.2" in heard()[1]["text"]
    assert "planted-webhook-secret" not in fleet.logs()


async def test_an_alert_is_sent_until_it_is_taken_and_then_never_again_by_any_worker(redis_url, listener):
    async def a_round_on_each_worker():
        await store.ask("DEL", keys.BUDGET_ALERTS)  # As when the pause is over.
        await asyncio.gather(*(BudgetAlerts(process)._round(listener.url + "/hook") for _ in range(5)))
        return [alert["percent"] for alert in listener.alerts if alert["tenant"] == "lone"]

    store = Store(redis_url)
    process = Process(Config(tenants={"lone": {"budget_usd": 1}}), Launch(redis_url), store, None, asyncio.Event())
    await store.ask("HSET", keys.BUDGET("lone", f"month:{datetime.now(UTC):%Y-%m}-01"), "spent", 500_000_000)
    listener.alerts_to_refuse = 1

    assert [await a_round_on_each_worker() for _ in range(3)] == [[], [50], [50]]
    await store.close()


@pytest.mark.parametrize(
    ("dialect", "block", "pages"),
    [
        ("messages", document(data=pdf(1)), 1),
        ("messages", document(data=pdf(30)), 30),
        ("messages", {"type": "tool_result", "tool_use_id": "a", "content": [document(data=pdf(9))] * 2}, 18),
        ("messages", document(data=pdf(2)[:200]), 100),
        ("messages", document(type="file", file_id="file_1"), 100),
        ("chat", {"type": "file", "file": {"file_data": "data:application/pdf;base64," + pdf(30)}}, 30),
        ("responses", {"type": "input_file", "file_data": "data:application/pdf;base64," + pdf(30)}, 30),
    ],
    ids=lambda value: None if isinstance(value, str | int) else value["type"],
)
async def test_a_pdf_is_held_by_its_pages(admin, dialect, block, pages):
    key = (await admin.make(budget_usd=0))["key"]
    model = "reader" if dialect == "messages" else "gpt-reader"

    refused = await admin.call(dialect, question(dialect, [block], model=model), key=key)

    dollars = float(re.search(r"could cost \$([0-9.]+[0-9])", refused.error)[1])
    assert pages * 4500e-6 <= dollars <= pages * 4800e-6


async def test_an_estimated_price_counts_against_a_budget(admin):
    made = await admin.make(budget_usd=1)

    assert (await admin.ask(made["key"], "claude-sonnet-99")).normal

    assert (await admin.json("/v1/budgets", key=made["key"]))["data"][0]["spent_usd"] > 0
