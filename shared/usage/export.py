"""Rows for a spreadsheet or a terminal, where a name that a client chose must stay text."""

import csv
import io
from collections.abc import Iterable, Sequence

from shared.usage.totals import Row

UNKNOWN = "unknown"


def printable(text: str) -> str:
    """Spell out control characters: escapes, line breaks and changes of direction."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def as_csv(columns: Sequence[str], rows: Iterable[Row]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(columns)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_cell(column, row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _cell(column: str, value: object) -> object:
    if value is None:  # A spreadsheet takes an empty cell for 0.
        return UNKNOWN if column.endswith(("_usd", "_rate")) else ""
    if isinstance(value, dict):
        value = ",".join(f"{name}={each}" for name, each in value.items())
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet starts a cell after each, whatever the quotes.
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(("=", "+", "-", "@")) else part for part in parts)
