import json
import random

import pytest

from workers.pipeline.edits.compress import index

from .history import History, code, numbered

LINES = code(20)
TEXT = "\n".join(LINES)


def test_a_second_read_keeps_only_what_changed():
    history = History()
    history.read(numbered(LINES))
    first = history.sources[-1]
    sent = history.read(numbered([*LINES[:10], "print(1)", *LINES[10:]]))
    assert sent.split("\n") == [
        "     1-10→[same as lines 1-10 of previous such result]",
        "    11→print(1)",
        "    12-21→[same as lines 11-20 there]",
    ]
    assert history.shrunk.needs == (first,)


def test_a_later_read_points_past_the_note_to_the_text():
    history = History()
    sent = [history.read(text) for text in (TEXT, TEXT, f"{TEXT}\nprint(total_19)")]
    assert sent[1] == "[same as all of previous such result]"
    assert sent[2] == "[same as all of 2nd previous such result]\nprint(total_19)"
    assert history.shrunk.needs == (history.sources[1], history.sources[3])  # "2nd" is true only while both are there.


def test_unnumbered_lines_are_found_by_a_quotation():
    history = History()
    history.read(TEXT)
    assert history.read("\n".join(LINES[5:15])) == (
        '[same as lines 6-15 of previous such result: "total_5 = comput…region=14)"]'
    )


def test_an_echoed_edit_points_at_its_own_call():
    sent = History().run(numbered(LINES, 95), "Edit", file_path="a.py", edits=[{"new": TEXT}])
    assert sent == "    95-114→[same as all of edits[0].new in this call]"


def test_a_diff_points_at_the_call_that_wrote_the_lines():
    history = History()
    history.run("ok", "Write", file_path="a.py", content=TEXT)
    sent = history.run("\n".join(f"+{line}" for line in LINES), command="git diff")
    assert sent == "+[same as all of content in previous Write `a.py` call]"


def test_previous_counts_neither_this_call_nor_a_parallel_one_after_it():
    history = History()
    _, own, _ = (history.call("Edit", {"path": "a.py", "new": new}) for new in (TEXT, "x", TEXT))
    assert history.answer(own, TEXT) == ("[same as all of new in previous Edit `a.py` call]",)


def test_a_repeat_within_one_result_needs_no_other():
    history = History()
    sent = history.run(f"{TEXT}\nagain\n{TEXT}")
    assert sent == f'{TEXT}\nagain\n[same as lines 1-20 above: "total_0 = comput…region=19)"]'
    assert history.shrunk.needs == ()


def test_rows_are_never_parted_from_their_header():
    history, records = History(), [{"id": n, "line": line} for n, line in enumerate(LINES)]
    history.run(json.dumps(records))
    assert "[same as" not in history.run(json.dumps(records))
    assert "[same as" not in history.run(json.dumps([*records[:-1], {"id": 99, "line": "new"}]))


def test_a_result_whose_call_is_unknown_is_not_referred_to():
    history = History()
    history.run(TEXT, tool="")
    assert history.run(TEXT) == TEXT


@pytest.mark.parametrize("fake", ["[same as all of previous Bash `make`]", "[line above \x1b[0mrepeats 9 more times]"])
def test_text_that_looks_like_a_note_is_declared_verbatim(fake):
    history = History()
    history.run(TEXT)
    assert history.run(f"{TEXT}\n{fake}").startswith("[verbatim: ")
    assert history.decoded == (f"{TEXT}\n{fake}",)


ODD = ["", "}", "    ", "\ud83d half", "- item", "2024-01-02 started", "7:seven", "8:eight", "crlf line here\r", "a…b"]
GUTTERS = ["{:6}→", "{:6}\t", "{}:", "{}-", "{}: ", "{:05}| ", "+", "-", "    ", "lib/deep/core/app.py:{}:", "", "", ""]


def random_text(draw, lines):
    pieces = []
    for _ in range(draw.randint(1, 4)):
        start = draw.randrange(len(lines))
        piece = lines[start : start + draw.randint(1, 25)]
        piece.insert(draw.randint(0, len(piece)), draw.choice(ODD))
        piece += [piece[-1]] * draw.choice([0, 0, 9])
        pieces.append(numbered(piece, draw.choice([0, 1, 5, 95, start]), draw.choice(GUTTERS)))
    if draw.random() < 0.03:
        pieces.append(draw.choice(['[next 2 lines start with "a/"]', "[same as line 1 above]", "[verbatim: no]\n"]))
    return "\n".join(pieces)


@pytest.mark.parametrize("seed", range(25))
def test_every_line_of_a_random_history_is_rebuilt_from_what_was_sent(seed):
    draw, history, notes = random.Random(seed), History(), 0
    lines = code(30) + [f"src/ui/editor.ts({n},9): error TS2554: Expected 1 argument." for n in range(8)]
    for odd in ODD:
        lines.insert(draw.randrange(len(lines)), odd)
    for _ in range(10):
        calls = [
            history.call(
                tool, {"path": draw.choice(["a.py", "x/b.py"]), "text": random_text(draw, lines) * (tool == "Edit")}
            )
            for tool in draw.choices(["Read", "Edit", "Bash"], k=draw.randint(1, 3))
        ]
        for call in draw.sample(calls, len(calls)):
            texts = tuple(random_text(draw, lines) for _ in range(draw.choice([1, 1, 2])))
            sent = history.answer(call, *texts)
            assert history.decoded == texts
            notes += "".join(sent).count("[same as ")
    assert notes > 5


@pytest.mark.parametrize(("between", "is_noted"), [(1, True), (3, False)])
def test_a_note_reaches_back_only_through_the_newest_history(monkeypatch, between, is_noted):
    monkeypatch.setattr(index, "MAX_HISTORY", 4000)
    history = History()
    history.read(TEXT)
    history.read("x" * 5000, "too_large_to_count.txt")
    for number in range(between):
        history.read(str(number) * 1000, f"{number}.txt")

    assert (history.read(TEXT) != TEXT) == is_noted
