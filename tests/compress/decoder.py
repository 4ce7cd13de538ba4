"""Rebuild a result from what was sent. This is the definition of the notes, and shares no code with their writer.

A `same as` note stands for lines of an earlier result or tool input as it was sent, never for another such note.
What comes before its bracket goes before each line: a range of new line numbers, a diff's sign, or indentation.

    previous Read `a.py`                    the nearest earlier result of that tool with that file, command or input
    previous such result                    the same, where they are those of this result's own call
    2nd previous Bash `make`                the one before the nearest
    content in previous Write `a.py` call   a field of an earlier call's input
    new_string in this call                 a field of the call that this result answers
    part 2 of ...                           the second text part of a result
    there                                   the same text as in the note before
    above                                   this result; never used in a file read
    all                                     the whole of that text
    lines 11-20                             the lines that carry those numbers there
    lines 6-15 ...: "def total"             unnumbered lines by position, with a quotation from them

`[next 3 lines start with "a" and end with "b"]` and `[line above repeats 9 more times]` mean what they say. After
`[3 rows of {"id":_}:` each line fills the header's blanks. An empty cell is a missing field, and `"text"+_` gives the
start of every cell in its column.
"""

import re

from shared import wire

VERBATIM = re.compile(r"\[verbatim: .*\]\n")
GUTTER = re.compile(r"( *[0-9]+)[\t→:|-]")
SAME = re.compile(
    r"(?:(?P<number> *[0-9]+)(?:-(?P<last>[0-9]+))?(?P<mark>[\t→:|-]))?(?P<lead>[ \t+-]*)"
    r"\[same as (?:all|lines? (?P<first>\d+)(?:-(?P<end>\d+))?) "
    r"(?P<where>above|there|of (?:part (?P<part>\d+) of |(?P<field>\S+) in )?(?:this call|"
    r"(?:(?P<back>\d+)(?:st|nd|rd|th) )?previous (?P<label>such result|\w+(?: `.*?`)?)(?P<call> call)?))"
    r'(?:: "(?P<quote>.*)")?\]'
)
FOLD = re.compile(r'\[next (\d+) lines start with "(.*?)"(?: and end with "(.*)")?\]')
REPEAT = re.compile(r"\[line above repeats (\d+) more times\]")
TABLE = re.compile(r"\[(\d+) rows of ")


def decode(sent, call, earlier):
    """The text with every note but tables expanded. `call` is the input source of the result's own call."""
    if guard := VERBATIM.match(sent):
        return sent[guard.end() :]
    return "\n".join(unrepeat(unfold(undedupe(sent.split("\n"), call, earlier))))


def undedupe(sent, call, earlier):
    out, source = [], None
    for position, line in enumerate(sent):
        note = SAME.fullmatch(line)
        if not note:
            out.append(line)
            continue
        if note["where"] != "there":
            source = sent[:position] if note["where"] == "above" else find(note, call, earlier).split("\n")
        lines = [note["lead"] + body for body in select(note, source)]
        assert not any("[same as " in line for line in lines), "a note points at a note"
        if number := note["number"]:
            numbers = range(int(number), int(note["last"] or number) + 1)
            fill = "0" if number[0] == "0" else " "
            lines = [str(n).rjust(len(number), fill) + note["mark"] + x for n, x in zip(numbers, lines, strict=True)]
        out += lines
    return out


def find(note, call, earlier):
    source = call
    if note["label"]:
        kind, pool = ("input", earlier[: earlier.index(call)]) if note["call"] else ("result", earlier)
        label = call.label if note["label"] == "such result" else note["label"]
        source = [s for s in pool if s.kind == kind and s.label == label][-int(note["back"] or 1)]
    if source.kind == "result":
        return source.texts[int(note["part"] or 1) - 1]
    value = source.input
    for step in re.findall(r"\w+", note["field"] or ""):
        value = value[int(step) if step.isdigit() else step]
    return value


def select(note, source):
    if not note["first"]:
        return source
    first, last = int(note["first"]), int(note["end"] or note["first"])
    if note["quote"] is None:
        numbered = [(int(g[1]), line[g.end() :]) for line in source if (g := GUTTER.match(line))]
        found = [(number, body) for number, body in numbered if first <= number <= last]
        assert [number for number, _ in found] == list(range(first, last + 1)), "the numbers are ambiguous"
        return [body for _, body in found]
    lines = source[first - 1 : last]
    flat, quote = " ".join(" ".join(lines).split()), note["quote"]
    assert flat == quote or (flat.startswith(quote[:16]) and flat.endswith(quote[17:])), "the quotation is not there"
    return lines


def unfold(lines):
    lines = iter(lines)
    for line in lines:
        if fold := FOLD.fullmatch(line):
            yield from [fold[2] + next(lines) + (fold[3] or "") for _ in range(int(fold[1]))]
        else:
            yield line


def unrepeat(lines):
    out = []
    for line in lines:
        out += [out[-1]] * int(repeat[1]) if (repeat := REPEAT.fullmatch(line)) else [line]
    return out


class Blank(str):
    """A header's _, with the text that goes before each of its cells."""


def read_json(text, i=0):
    """The value at an index, with its tables expanded, and the index after it."""
    i = skip(text, i)
    if table := TABLE.match(text, i):
        header, i = read_json(text, table.end())
        records = []
        for _ in range(int(table[1])):
            record, i = read_row(header, text, i + (not records))
            records.append(record)
        return records, i + 1
    if text[i] == "_":
        return Blank(), i + 1
    if text[i] in "[{":
        items, is_object, i = [], text[i] == "{", skip(text, i + 1)
        while text[i] not in "]}":
            item, i = read_json(text, i)
            items.append(item)
            i = skip(text, i)
            i += text[i] in ",:"
        return dict(zip(items[::2], items[1::2], strict=True)) if is_object else items, i + 1
    value, i = wire.scan(text, i)
    return (Blank(value), i + 2) if text.startswith("+_", i) else (value, i)


def read_row(header, text, i):
    """Each cell follows one separator, and `i` is at it."""
    record = {}
    for key, field in header.items():
        if isinstance(field, dict):
            record[key], i = read_row(field, text, i)
        elif not isinstance(field, Blank):
            record[key] = field
        elif text[i + 1] in ",\n]":
            i += 1
        else:
            cell, i = read_json(text, i + 1)
            record[key] = field + cell if field else cell
    return record, i


def skip(text, i):
    return len(text) - len(text[i:].lstrip())
