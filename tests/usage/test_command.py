import asyncio
import json
import re
import time

from click.testing import CliRunner

from kedge.remote.advice import advice
from kedge.remote.usage import usage
from shared.config.tenants import KeyTerms
from shared.server.access import key_hash
from shared.usage.record import Miss
from tests.fleet import free_port
from tests.usage.conftest import DAY, TENANTS, open_site, record


async def run(*arguments, command=usage, **env):
    return await asyncio.to_thread(CliRunner().invoke, command, arguments, env=env)


async def test_the_table_shows_each_row_and_the_total(site):
    await site.count(record(), record(shape="keep-warm", baseline_usd=0.0), record(shape="no-tools", cost_usd=None))
    result = await run("--url", f"{site.url}/v1/")
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in result.output.splitlines() if line.strip()}

    assert lines["with-tools"] == "1 0 10 70 20 5 70.0% $0.1000 $0.2000 0 $0.00"
    assert "-$0.1000" in lines["keep-warm"]
    assert "unknown unknown" in lines["no-tools"]
    assert lines["Total"] == "3 0 30 210 60 15 70.0% >$0.2000 $0.1000 0 $0.00"
    assert "no known price" in result.output


async def test_a_cost_that_holds_an_estimate_is_marked(site):
    both = record(price_is_estimated=True, usage_is_estimated=True)
    await site.count(both, record(price_is_estimated=True), record(usage_is_estimated=True), record(shape="no-tools"))
    output = (await run("--url", site.url)).output

    assert (await site.rows())["with-tools"]["estimated_requests"] == 3
    assert re.findall(r"~\S+\d", output) == ["~$0.3000", "~$0.4000"]
    assert "is an estimate (~): 3." in output


async def test_names_reach_the_terminal_as_plain_text(site):
    await site.count(record(model="[red]a[/b]:smile:\x1b[2J\x9b\u202e\n"))

    assert r"[red]a[/b]:smile:\x1b[2J\x9b\u202e\n" in (await run("--url", site.url, "--group-by", "model")).output
    for form in ("table", "csv", "json"):
        result = await run("--url", site.url, "--group-by", "model", "--format", form)
        assert "[red]a" in result.output
        assert not re.search("[\x1b\x9b\u202e]", result.output)


async def test_the_key_and_address_come_from_the_environment(team):
    await team.count(record(tenant="red"), record(tenant="blue"))
    result = await run("--format", "json", "--group-by", "tenant", KEDGE_URL=team.url, KEDGE_KEY="kedge_red\r\n")

    assert [row["key"] for row in json.loads(result.output)["rows"]] == ["red"]
    assert "No usage for" in (await run("--url", team.url, "--key", "kedge_red", "--period", "yesterday")).output


async def test_each_failure_says_what_to_do(team):
    for arguments, hint in (
        (["--url", team.url], "--key"),
        (["--url", team.url, "--key", "kedge_red", "--period", "week"], "yesterday, 7d"),
        (["--url", team.url, "--key", "kedge_red", "--tenant", "blue"], "admin key"),
        (["--url", f"127.0.0.1:{free_port()}"], "kedge up"),
        (["--url", "http://"], "--url"),
        (["--url", f"{team.url}/dashboard?"], "Is it Kedge's address?"),
    ):
        result = await run(*arguments)
        assert result.exit_code == 1
        assert hint in result.output


async def test_two_groupings_a_filter_and_a_comparison(local):
    ann = {"user": "ann", "repo": "api"}
    await local.count(record(tags=ann), record(tags=ann, at=time.time() - DAY, cost_usd=2.0), record())
    flags = ["--url", local.url, "--group-by", "tag:user,model", "--compare", "previous"]
    output = (await run(*flags, "--where", "tag:repo = api")).output

    assert re.search(r"ann +sonnet +1 .* \$0.1000 +\$2.00 ", output)
    assert "(none)" not in output
    assert "FIELD=VALUE" in (await run(*flags, "--where", "repo")).output


async def test_advice_gives_the_price_the_habit_whose_it_is_and_the_change(local):
    assert "Nothing to change" in (await run("--url", local.url, command=advice)).output

    await local.count(record(tags={"user": "ann"}, miss=Miss("tools-changed", "\x1b[2J added", 9, 1.5)))
    output = " ".join((await run("--url", local.url, command=advice)).output.split())

    assert r"$1.50 The tools changed in mid-conversation (\x1b[2J added)." in output
    assert "for tenant default, user ann. Send the same tools" in output


async def test_usage_by_model_leads_to_the_model_that_is_priced(local):
    await local.count(record(model="gpt-6", target_model="claude-sonnet"))
    [advised] = re.findall(r"--group-by \S+", (await run("--url", local.url, "--group-by", "model")).output)

    assert re.search(r"gpt-6 +claude-sonnet +1 ", (await run("--url", local.url, *advised.split())).output)


async def test_a_key_is_found_by_its_name_within_the_callers_tenant(redis_url, sqlite_url):
    async with open_site(redis_url, tenants=TENANTS, usage={"database_url": sqlite_url}) as site:
        red = await site.keys.add(KeyTerms(tenant="red", name="laptop"), key_hash("r"), "")
        blue = await site.keys.add(KeyTerms(tenant="blue", name="laptop"), key_hash("b"), "")
        await site.count(record(tenant="red", key=red.id), record(tenant="red"), record(tenant="blue", key=blue.id))
        flags = ["--url", site.url, "--where", "key=laptop"]

        assert re.search(r"Total +1 ", (await run(*flags, KEDGE_KEY="kedge_red")).output)
        assert f"{red.id} or {blue.id}" in (await run(*flags, KEDGE_KEY="kedge_ops")).output


async def test_a_csv_names_its_grouping_unless_it_was_released_as_key(local):
    await local.count(record(session="s", tags={"user": "ann"}))
    for group, start in {"session": "session s", "tag:user": "tag:user ann", "model": "key sonnet"}.items():
        lines = (await run("--url", local.url, "--group-by", group, "--format", "csv")).output.splitlines()
        assert [line.split(",")[0].strip('"') for line in lines] == start.split()
