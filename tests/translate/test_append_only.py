"""For any history: the target accepts it, and what it is sent only ever grows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kedge.simulator import Model
from shared import wire
from shared.dialects import DIALECTS
from tests.translate.rig import IMAGE, IMAGE_URL, MARKER, answer, call, request, result, row, sent, text, use
from workers.pipeline.translate import dialect_for, translate

WORDS = st.sampled_from(["", " \n", "Hello.", "naïve \ud83d", "two\nlines"])
IDS = st.lists(st.sampled_from(["a", "b", "functions.read:0", "functions:read.0", "x" * 70, "é"]), max_size=3)
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "kedge1:fireworks:reasoning_content"}
ARGUMENTS = st.sampled_from(["", "{}", '{"n": 1.10}', '{"cut', "[1]"])
ROUTES = [
    ("messages", "fireworks"),
    ("messages", "openai:gpt-5.6"),
    ("messages", "gemini"),
    ("messages", "anthropic"),
    ("chat", "anthropic"),
    ("chat", "openai"),
    ("messages", "openai:gpt-6.3-astra"),
    ("chat", "openai:gpt-6.3-astra"),
    ("responses", "anthropic"),
    ("responses", "compatible"),
]


def contents(image):
    return st.lists(WORDS.map(text) | st.just(image), max_size=3)


@st.composite
def messages_step(draw):
    ids = draw(IDS)
    said = draw(st.lists(WORDS.map(text) | st.just(THOUGHT), max_size=2))
    results = [result(call_id, draw(contents(IMAGE))) for call_id in ids]
    cut = draw(st.integers(0, max(0, len(ids) - 1)))  # Neighbouring turns of one role count as one.
    groups = [
        ("assistant", [*said, *map(use, ids[:cut])] if cut else None),
        ("assistant", [*([] if cut else said), *map(use, ids[cut:])]),
        ("user", results[:cut] or None),
        ("user", results[cut:] + draw(contents(IMAGE))),
        ("system", draw(st.none() | st.lists(WORDS.map(text), max_size=1))),
    ]
    return [{"role": role, "content": content} for role, content in groups if content is not None]


@st.composite
def chat_step(draw):
    ids = draw(IDS)
    turn = {"role": "assistant", "content": draw(st.none() | WORDS.map(lambda said: [text(said)]))}
    turns = [turn | ({"tool_calls": [call(call_id, draw(ARGUMENTS)) for call_id in ids]} if ids else {})]
    turns += [answer(call_id, draw(contents(IMAGE_URL))) for call_id in ids]
    for role in draw(st.lists(st.sampled_from(["user", "system", "developer"]), min_size=not ids, max_size=2)):
        turns.append({"role": role, "content": draw(contents(IMAGE_URL)) if role == "user" else [text(draw(WORDS))]})
    return turns


@st.composite
def responses_step(draw):
    ids = draw(IDS)
    said = st.lists(WORDS.map(lambda words: {"role": "assistant", "content": words}), max_size=1)
    items = draw(said)
    for call_id in ids:
        items.append({"type": "function_call", "call_id": call_id, "name": "read", "arguments": draw(ARGUMENTS)})
        items += draw(said)
    after = [{"type": "function_call_output", "call_id": call_id, "output": draw(WORDS)} for call_id in ids]
    after += [{"role": role, "content": draw(WORDS)} for role in ("user", "developer")]
    return items + draw(st.permutations(after))


STEPS = {"messages": messages_step(), "chat": chat_step(), "responses": responses_step()}


def histories(data, dialect):
    history = [{"role": "system", "content": [text("Be brief.")]}] * (dialect == "chat")
    history = [*history, {"role": "user", "content": [text("Go.")]}]
    for step in data.draw(st.lists(STEPS[dialect], min_size=2, max_size=6)):
        history = history + step
        yield history


@pytest.mark.parametrize(("dialect", "target"), ROUTES)
@settings(max_examples=15)
@given(data=st.data())
def test_each_request_is_valid_and_extends_the_last(dialect, target, data):
    earlier = None
    for history in histories(data, dialect):
        body = sent(dialect, target, history)
        spoken = dialect_for(DIALECTS[dialect], row(target))
        Model("none" if target != "anthropic" else "markers").serve(spoken.name, body, 0)
        if earlier:
            name = spoken.history_field
            grown = body | {name: body[name][: len(earlier[name])]}
            assert wire.dumps(grown) == wire.dumps(earlier)
        earlier = body


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key != "cache_control"}
    return list(map(unmarked, value)) if isinstance(value, list) else value


def as_string(turn):
    content = turn["content"] or []
    return turn | {"content": content[0]["text"]} if len(content) == 1 and "text" in content[0] else turn


def marked(turn):
    return turn | {"content": [block | {"cache_control": MARKER} for block in turn["content"] or []]}


@pytest.mark.parametrize(("dialect", "target"), [ROUTES[0], ROUTES[1], ROUTES[4]])
@settings(max_examples=8)
@given(data=st.data())
def test_markers_and_string_content_change_nothing_else(dialect, target, data):
    *_, history = histories(data, dialect)
    plain = wire.dumps(sent(dialect, target, history))
    assert wire.dumps(sent(dialect, target, list(map(as_string, history)))) == plain
    assert wire.dumps(unmarked(sent(dialect, target, list(map(marked, history))))) == plain


@pytest.mark.parametrize(("dialect", "target"), ROUTES)
@settings(max_examples=3)
@given(data=st.data())
def test_a_history_seen_before_gives_the_same_parts(dialect, target, data):
    *_, history = histories(data, dialect)
    asked = request(dialect, history * 3)
    first, second = (translate(asked, row(target), "m", "", {}).request for _ in range(2))
    assert all(a is b for a, b in zip(first.turns, second.turns, strict=True))
