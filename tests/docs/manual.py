"""The manual's pages, and the parts of Markdown that the tests read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = ("edge", "kedge", "shared", "workers")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(text, language):
    return [body for kind, body in FENCED.findall(text) if kind == language]


def prose(text):
    return FENCED.sub("", text)


def code_spans(text):
    return re.findall(r"`([^`]+)`", prose(text))


def sections(text):
    """The text under each second-level heading."""
    parts = re.split(r"^## (.*)\n", prose(text), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def rows(text):
    """The cells of each table row that begins with code."""
    lines = [line for line in text.splitlines() if line.startswith("| `")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def anchors(text):
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def source():
    return "\n".join(path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
