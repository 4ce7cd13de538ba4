import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared import wire
from workers.pipeline.edits.compress import MAX_SIZE, Source, SourceIndex, compress

from .decoder import read_json
from .history import History, code

RECORDS = json.dumps([{"id": n, "state": "open", "user": {"name": f"u{n}"}} for n in range(3)], indent=2)
TABLE = '[3 rows of {"id":_,"state":"open","user":{"name":_}}:\n0,"u0"\n1,"u1"\n2,"u2"]'


def safe(text):
    return History("safe").run(text)


def test_records_become_rows_under_one_header():
    assert safe(RECORDS) == TABLE
    assert safe(f"Exit code: 0\n{RECORDS}\ndone") == f"Exit code: 0\n{TABLE}\ndone"


def test_a_missing_field_is_an_empty_cell_and_a_shared_address_is_written_once():
    records = [{"id": n, "url": f"https://example.com/jobs/{n}", "end": None} for n in range(3)]
    del records[1]["end"]
    assert safe(json.dumps(records)) == (
        '[3 rows of {"id":_,"url":"https://example.com/jobs/"+_,"end":_}:\n0,"0",null\n1,"1",\n2,"2",null]'
    )


def test_numbers_keep_their_digits_and_half_an_emoji_stays_an_escape():
    items = ["1.10", "1E5", "-0.0", "1e-7", str(10**30), r'"\ud83d"']
    assert safe("[\n    " + ",\n    ".join(items) + "\n]") == "[" + ",".join(items) + "]"


@pytest.mark.parametrize(
    "member",
    ['"a": 2', '"b": -0', '"b": NaN', '"b": ' + "9" * 5000, '"b": ' + "[" * 50_000, r'"b": "\u005bsame as all above]"'],
    ids=["repeated key", "minus zero", "NaN", "huge integer", "deep nesting", "escaped note"],
)
def test_json_that_parsing_would_change_is_left_alone(member):
    text = f'{{\n    "a": 1,\n    "x": 1,\n    "y": 1,\n    "z": 1,\n    {member}\n}}'
    assert safe(text) == text


scalars = st.sampled_from([None, True, 1, 1.5, "", "_", "é\n", "},{", "/usr/local/share/a", "/usr/local/share/b/c"])
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(
            st.fixed_dictionaries({"identifier": inner, "location": scalars}, optional={"more": inner}), max_size=5
        )
    ),
    max_leaves=15,
)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.lists(st.fixed_dictionaries({"name": scalars, "value": values}), max_size=5))
def test_any_json_is_rebuilt_from_its_rows(value):
    history = History("safe")
    history.run(json.dumps(value, indent=2))
    assert wire.canonical(read_json(history.decoded[0])[0]) == wire.canonical(value)


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("\x1b[1;32mPASSED\x1b[0m a\x1b[K", "PASSED a"),
        ("Fetch 10%\rFetch 60%\rFetch 100%\r\nok", "Fetch 100%\r\nok"),
        ("Count 1/2\rCount 2/2\rPack 1/2\rerror: disk full", "Count 2/2\rPack 1/2\rerror: disk full"),
        ("⠋ Loading\r⠙ Loading\n", "⠙ Loading\n"),
        ("retrying now\n" * 50, "retrying now\n[line above repeats 49 more times]\n"),
    ],
)
def test_terminal_noise_is_removed(text, sent):
    assert safe(text) == sent


@pytest.mark.parametrize(
    "text",
    ["at 10%\r\nat 20%\r\n", "1/2/2024,5\r1/3/2024,6\r", "Jan,5%\rFeb,7%", "a\x1b[5Cb", "\x1b[0m", "", "ok\nok\nok"],
)
def test_data_that_resembles_noise_is_kept(text):
    assert safe(text) == text


def test_a_shared_path_and_message_are_written_once():
    errors = [f"src/ui/editor.ts({n},9): error TS2554: Expected 1 argument." for n in (3, 7, 9)]
    assert safe("\n".join(errors)) == (
        '[next 3 lines start with "src/ui/editor.ts" and end with " error TS2554: Expected 1 argument."]\n'
        "(3,9):\n(7,9):\n(9,9):"
    )
    names = [f"{name}.py" for name in "abcdefgh"]
    sent = safe("\n".join(f"/home/ann/shop/src/{name}" for name in names))
    assert sent.split("\n") == ['[next 8 lines start with "/home/ann/shop/src/"]', *names]


def test_safe_never_refers_to_another_result():
    history, text = History("safe"), "\n".join(code(20))
    assert [history.run(text), history.run(text)] == [text, text]


@pytest.mark.parametrize("text", ["again\n" * 100_000, "\x1b[0m" + "a" * MAX_SIZE], ids=["lines", "one line"])
def test_a_result_over_the_limit_is_left_alone(text):
    assert compress(Source("result", "1", "Bash", {}, (text,)), SourceIndex(), "dedupe", []) is None
