"""The simulated caches and refusals, without a server."""

import subprocess
import sys
from pathlib import Path

import pytest

from kedge.simulator import Bill, Model, Rejected, prefixes

LONG = "word " * 1100
SHORT_TTL, LONG_TTL = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
TOOL = {"name": "read", "description": LONG, "input_schema": {"properties": {"cache_control": {}, "path": {}}}}
ATTRIBUTION = "x-anthropic-billing-header: cc_version="
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def text(words, marker=None):
    return {"type": "text", "text": words, **({"cache_control": marker} if marker else {})}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def use(id):
    return {"type": "tool_use", "id": id, "name": "read", "input": {}}


def result(id, content="ok"):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def ask(*messages, **fields):
    return {"model": "m", "max_tokens": 9, "messages": list(messages), **fields}


def point(words):
    return {**text(words), "prompt_cache_breakpoint": {"mode": "explicit"}}


MARKED = ask(user(text(LONG, SHORT_TTL)))


def test_the_model_loads_no_network_library():
    check = "import sys, kedge.simulator; sys.exit(bool({'aiohttp', 'asyncio'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], cwd=Path(__file__).parents[2], env={}).returncode == 0


def test_a_read_renews_a_write_until_it_is_left_too_long():
    model = Model()
    bills = [model.serve("messages", MARKED, now) for now in (0, 299, 598, 899)]
    write, read = Bill(write_5m=bills[0].total), Bill(read=bills[0].total)
    assert bills == [write, read, read, write]


def test_models_and_accounts_share_no_cache():
    model = Model()
    model.serve("messages", MARKED, 0, "a")
    assert model.serve("messages", MARKED, 0, "b").read == 0
    assert model.serve("messages", {**MARKED, "model": "other"}, 0, "a").read == 0


@pytest.mark.parametrize(
    "caching, body", [("markers", ask(user(text(LONG)))), ("markers", ask(user(text("a", LONG_TTL)))), ("none", MARKED)]
)
def test_nothing_is_cached_without_a_marker_the_minimum_and_a_cache(caching, body):
    model = Model(caching)
    model.serve("messages", body, 0)
    bill = model.serve("messages", body, 1)
    assert bill.fresh == bill.total > 0


def test_each_lifetime_is_billed_and_kept_apart():
    model = Model()
    body = ask(user(text(LONG, LONG_TTL), text("more", SHORT_TTL), text("tail")))
    first = model.serve("messages", body, 0)
    assert first.write_1h > 1100 and first.write_5m and first.fresh
    assert model.serve("messages", body, 3000) == Bill(first.fresh, first.write_1h, first.write_5m)


def test_a_long_marker_on_a_warm_prefix_buys_no_free_hour():
    model = Model()
    model.serve("messages", MARKED, 0)
    longer = ask(user(text(LONG)), cache_control=LONG_TTL)
    assert [model.serve("messages", longer, now).read > 0 for now in (1, 400)] == [True, False]


@pytest.mark.parametrize(
    "added, hit",
    [
        ([user(*[text("a")] * 19)], True),
        ([user(*[text("a")] * 20)], False),
        ([assistant(*(use(f"t{i}") for i in range(30))), user(*(result(f"t{i}") for i in range(30)))], True),
    ],
)
def test_a_marker_looks_back_twenty_positions(added, hit):
    model = Model()
    model.serve("messages", MARKED, 0)
    assert bool(model.serve("messages", ask(user(text(LONG)), *added, cache_control=SHORT_TTL), 1).read) == hit


@pytest.mark.parametrize(
    "change, levels_kept",
    [
        ({"tool_choice": {"type": "auto"}}, 3),
        ({"system": [text(ATTRIBUTION + "2"), text(LONG, SHORT_TTL)]}, 3),
        ({"tools": [{**TOOL, "cache_control": SHORT_TTL}, {"name": "later", "defer_loading": True}]}, 3),
        ({"tool_choice": {"type": "none"}}, 2),
        ({"thinking": {"type": "adaptive"}}, 2),
        ({"output_config": {"effort": "low"}}, 2),
        ({"speed": "fast"}, 1),
        ({"system": "New."}, 1),
        ({"tools": [{**TOOL, "input_schema": {"properties": {"path": {}, "cache_control": {}}}}]}, 0),
    ],
)
def test_a_change_loses_its_own_level_and_those_after(change, levels_kept):
    model = Model()
    system = [text(ATTRIBUTION + "1"), text(LONG, SHORT_TTL)]
    body = {**MARKED, "tools": [{**TOOL, "cache_control": SHORT_TTL}], "system": system}
    model.serve("messages", body, 0)
    assert model.serve("messages", {**body, **change}, 1).read // 1100 == levels_kept


@pytest.mark.parametrize(
    "body, words",
    [
        (ask(user(*[text("a", SHORT_TTL)] * 4), cache_control=SHORT_TTL), "Found 5"),
        (ask(user(text("a", SHORT_TTL), text("b", LONG_TTL))), "must not come after"),
        (ask(user(text("a", LONG_TTL)), cache_control=SHORT_TTL), "top-level"),
        (ask(user(text("a", {"type": "ephemeral", "ttl": "2h"}))), "ttl '5m' or '1h'"),
        (ask(user(text("", SHORT_TTL))), "empty text"),
        ({**MARKED, "tools": [{**TOOL, "defer_loading": True, "cache_control": SHORT_TTL}]}, "deferred"),
        (ask(assistant({"type": "thinking", "thinking": "a", "cache_control": SHORT_TTL})), "cannot be set"),
        (ask(assistant(use("t")), user(result("t", [text("a", SHORT_TTL)]))), "within `tool_result.content`"),
        (ask(assistant({"type": "thinking", "thinking": "a", "signature": "a.b.c"})), "Invalid `signature`"),
        (ask(assistant(use("f.read:0")), user(result("f.read:0"))), "should match pattern"),
        (ask(*[assistant(use("t")), user(result("t"))] * 2), "unique"),
        (ask(assistant(use("t")), user(text("a"), result("t"))), "without `tool_result`"),
        (ask(user(result("t"))), "unexpected id"),
        ({**MARKED, "max_tokens": 0, "stream": True}, "stream"),
        ({**MARKED, "max_tokens": 0, "tool_choice": {"type": "any"}}, "forced"),
        (ask(user(point("a"))), "prompt_cache_breakpoint"),
        (ask(), "messages: Field required"),
        (ask("text"), "malformed"),
    ],
)
def test_what_anthropic_refuses_is_refused(body, words):
    with pytest.raises(Rejected, match=words):
        Model().serve("messages", body, 0)


def with_thinking(model, turns):
    body = ask(user(text("Go.")), tools=[TOOL, {"name": "other"}])
    for turn in range(turns):
        thought = {"type": "thinking", "thinking": f"Step {turn}", "signature": model.sign(body, f"Step {turn}")}
        body["messages"] += [assistant(thought, use(f"t{turn}")), user(result(f"t{turn}"))]
    return body


def test_another_providers_thinking_is_refused_unless_history_is_taken_on_trust():
    body = with_thinking(Model("automatic"), 1)
    with pytest.raises(Rejected, match="Invalid `signature`"):
        Model().serve("messages", body, 0)
    assert Model(checks_history=False).serve("messages", body, 0).total


def test_an_edit_before_bound_thinking_is_refused_or_drops_it():
    model = Model(binds_thinking=True)
    body = with_thinking(model, 3)
    body["tools"].reverse()
    body["messages"][2] = user({**result("t0", [text("ok")]), "cache_control": SHORT_TTL})
    whole = model.serve("messages", body, 0).total
    body["messages"][2] = user(result("t0", "no"))
    with pytest.raises(Rejected, match=r"messages\.3\.content\.0.*bound to a different conversation"):
        model.serve("messages", body, 0)
    admission = model.admit("messages", {**body, "thinking": DROP}, 0)
    assert admission.dropped == ["messages.3.content.0", "messages.5.content.0"]
    assert admission.bill.total < whole


@pytest.mark.parametrize("message, dropped", [(1, []), (3, ["messages.5.content.0"]), (5, [])])
def test_bound_thinking_can_be_removed_only_from_the_ends(message, dropped):
    model = Model(binds_thinking=True)
    body = with_thinking(model, 3)
    del body["messages"][message]["content"][0]
    assert model.admit("messages", {**body, "thinking": DROP}, 0).dropped == dropped


def test_markers_work_on_chat_parts():
    model = Model()
    assert model.serve("chat", MARKED, 0).write_5m == model.serve("chat", MARKED, 1).read > 1100


def test_an_automatic_cache_keeps_what_precedes_an_edit_and_charges_no_write():
    model = Model("automatic")
    head = model.admit("chat", ask(user(text(LONG)), tools=[TOOL]), 0).bill.total
    first = model.serve("chat", ask(user(text(LONG)), assistant(text("a")), user(text("b")), tools=[TOOL]), 0)
    second = model.serve("chat", ask(user(text(LONG)), assistant(text("c")), user(text("b")), tools=[TOOL]), 1)
    assert (first.fresh, second.read, second.written) == (first.total, head, 0)


@pytest.mark.parametrize("body", [MARKED, ask(user(point("a"))), ask({**user(), "cache_control": SHORT_TTL})])
def test_an_automatic_cache_refuses_marks(body):
    with pytest.raises(Rejected, match="Extra inputs"):
        Model("automatic").serve("chat", body, 0)


def test_an_explicit_cache_shares_a_head_only_where_it_is_marked():
    for head, shared in ((text(LONG), False), (point(LONG), True)):
        model = Model("explicit")
        first = model.serve("chat", ask(user(head, text("a"))), 0)
        assert first.write_5m == first.total
        assert bool(model.serve("chat", ask(user(head, text("b"))), 1).read) == shared
        longer = ask(user(head, text("a")), assistant(text("b")), user(text("c")))
        assert model.serve("chat", longer, 2).read == first.total
        assert model.serve("chat", {**longer, "prompt_cache_key": "new"}, 3).read == 0


@pytest.mark.parametrize("mode, first_is_written", [("implicit", False), ("explicit", True)])
def test_an_explicit_cache_writes_four_times_at_most(mode, first_is_written):
    model = Model("explicit")
    options = {"prompt_cache_options": {"mode": mode}}
    bill = model.serve("chat", ask(user(*map(point, (LONG, "a", "b", "c")), text("tail")), **options), 0)
    assert bool(bill.fresh) == (mode == "explicit")
    assert bool(model.serve("chat", ask(user(point(LONG)), **options), 1).read) == first_is_written


def test_only_responses_has_the_twelve_hour_lifetime():
    model = Model("explicit", lifetimes=(1800, 43200))
    options = {"model": "m", "prompt_cache_options": {"ttl": "12h"}}
    written = model.serve("responses", {"input": LONG, **options}, 0).write_1h
    assert model.serve("responses", {"input": LONG, **options}, 40000).read == written > 0
    with pytest.raises(Rejected, match="ttl"):
        model.serve("chat", ask(user(text("a")), **options), 0)


@pytest.mark.parametrize("dialect, field", [("messages", "messages"), ("chat", "messages"), ("responses", "input")])
def test_prefixes_follow_content_and_not_its_spelling(dialect, field):
    short = prefixes(dialect, {field: [{"content": "a", "role": "user"}]})
    longer = prefixes(dialect, {field: [user(text("a", SHORT_TTL)), assistant(text("b"))]})
    edited = prefixes(dialect, {field: [user(text("A")), assistant(text("b"))]})
    assert longer[:-1] == short
    assert not set(longer) & set(edited)


def test_a_custom_tool_may_ask_for_plain_text():
    tool = {"type": "custom", "name": "exec", "description": LONG, "format": {"type": "text"}}
    body = {"model": "m", "input": [{"type": "additional_tools", "role": "developer", "tools": [tool]}]}
    assert Model("explicit").serve("responses", body, 0).written > 1100
