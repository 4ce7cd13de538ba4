import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared import wire
from shared.dialects import CHAT, DIALECTS, MESSAGES
from shared.dialects.errors import Refusal
from shared.queue.protocol import MAX_SEPARATORS
from tests.gateway.talk import Talk
from workers.pipeline.history import parse as parser
from workers.pipeline.history.chain import History, check
from workers.pipeline.history.parse import Unchanged, parse
from workers.pipeline.history.request import Request

texts = st.text(st.characters(exclude_categories=()) | st.sampled_from('"\\[]{},:\ud83d'), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
layouts = st.sampled_from([{}, {"indent": 2}, {"separators": (",", ":")}, {"ensure_ascii": False}])


def resume(body, earlier):
    return parse(CHAT, body, Unchanged(CHAT, body, earlier))


def encoded(body, layout):
    return json.dumps(body, **layout).encode(errors="backslashreplace")


@settings(max_examples=60)
@given(st.lists(values, max_size=5), st.lists(values, max_size=3), st.integers(0, 5), values, values, layouts)
def test_a_body_parsed_from_where_an_earlier_one_ends_equals_one_parsed_whole(old, new, kept, before, after, layout):
    earlier = parse(CHAT, encoded({"a": before, "messages": old, "z": 1}, layout))
    body = encoded({"a": before, "messages": old[:kept] + new, "z": after}, layout)

    resumed, whole = resume(body, earlier), parse(CHAT, body)

    assert (resumed.request.encode(), resumed.ends) == (whole.request.encode(), whole.ends)
    assert json.loads(resumed.request.encode()) == json.loads(body)


def test_turns_seen_before_are_not_parsed_again():
    earlier = parse(CHAT, b'{"messages": [{"n": 1}, {"n": 2}, {"n": 3}]}')

    later = resume(b'{"now": "12:01", "messages": [{"n": 1}, {"n": 2}, {"n": 4}]}', earlier)

    assert [a is b for a, b in zip(earlier.request.turns, later.request.turns, strict=True)] == [True, True, False]


SAMPLE = b'{"model": "m", "messages": [{"role": "user", "content": "\xc3\xa9"}, 12, {"a": [1.50, true]}], "n": null}'


@settings(max_examples=400)
@given(st.integers(0, len(SAMPLE)), st.integers(0, 2), st.lists(st.sampled_from(b'{}[],:" 1e.\\\xff\x0c'), max_size=2))
def test_a_damaged_body_is_refused_exactly_when_it_is_not_a_json_object(at, cut, added):
    body = SAMPLE[:at] + bytes(added) + SAMPLE[at + cut :]
    try:
        expected = json.loads(body)
    except ValueError:
        expected = None
    try:
        found = json.loads(resume(body, parse(CHAT, SAMPLE)).request.encode())
    except Refusal:
        found = None

    assert found == expected


@settings(max_examples=200)
@given(values, st.sampled_from(["1.10", "1e5", "-0.0", "2E-7", "9" * 30]))
def test_the_bytes_that_stored_digests_are_made_of_never_change(value, number):
    read = wire.loads(b"[%b,%b]" % (encoded(value, {"ensure_ascii": False}), number.encode()))

    for write, is_sorted in ((wire.dumps, False), (wire.canonical, True)):
        layout = {"ensure_ascii": False, "separators": (",", ":"), "sort_keys": is_sorted}
        assert write(read) == b"[%b,%b]" % (encoded(read[0], layout), number.encode())


def test_digits_key_order_and_half_an_emoji_are_forwarded():
    body = b'{"z":1.10,"messages":[{"b":1e5,"a":"\\ud83d"}],"a":100000000000000000000000000001}'

    assert parse(CHAT, body).request.encode() == body


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "JSON object"),
        (b"[]", "JSON object"),
        (b'{"model": "m"', "not valid JSON"),
        (b'{"model": "m", "model": "n"}', "twice"),
        (b'{"model": NaN}', "not valid JSON"),
        (b'{"model": "\xff"}', "UTF-8"),
        (b'{"x": ' + b"[" * (parser.MAX_DEPTH + 1) + b"]" * (parser.MAX_DEPTH + 1) + b"}", "levels deep"),
        (b'{"x": ' + b"[" * 100_000, "levels deep"),
        (b'{"x": [' + b"0," * MAX_SEPARATORS + b"0]}", "commas and brackets"),
        (b'{"messages": [{}]}', "model"),
        (b'{"model": "m"}', "messages"),
        (b'{"model": "m", "messages": "hi"}', "messages"),
        (b'{"model": "m", "messages": [1]}', "messages.0"),
        (b'{"model": "m", "messages": [{"role": "user"}, {"role": "user", "content": 7}]}', "messages.1: content"),
        (b'{"model": "m", "messages": [{"role": "user"}], "system": 7}', "system"),
        (b'{"model": "m", "messages": [{"role": "user"}], "tools": {}}', "tools"),
        (b'{"model": "m", "messages": [{"role": "user"}], "stream": "yes"}', "stream"),
        (b'{"model": "m", "messages": [{"role": "user"}], "max_tokens": "9"}', "max_tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(body, words):
    with pytest.raises(Refusal, match=words) as refused:
        request = parse(MESSAGES, body).request
        check(request)
        History(request)

    assert refused.value.status in (400, 413)


def test_nesting_up_to_the_limit_is_taken():
    nested = b"[" * parser.MAX_DEPTH + b"]" * parser.MAX_DEPTH

    assert parse(CHAT, b'{"x":[],"y":%b}' % nested).request.fields["y"].raw == nested


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("kept", range(8))
def test_a_history_built_on_an_earlier_one_equals_one_built_whole(dialect, kept):
    talk = Talk(dialect).use_tool().reply().use_tool()
    earlier = Request.of(DIALECTS[dialect], talk.marked() if dialect == "messages" else talk.body())
    request = earlier.with_turns([*earlier.turns[:kept], *Request.of(DIALECTS[dialect], talk.reply().body()).turns[2:]])

    assert vars(History(request, History(earlier))) == vars(History(request))
