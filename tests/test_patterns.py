"""Before Python 3.11.5, a possessive repeat of a group keeps what its last, failed round took. Debian 12 has 3.11.2."""

import re

from tests.fleet import ROOT

# The group for a JSON string, which ends in |\\., is safe: a round of it fails where it began.
POSSESSIVE_GROUP = re.compile(r"(?<!\|\\\\\.)\)(?:[*+?]|\{[\d,]+\})\+")


def test_no_pattern_repeats_a_group_possessively():
    sources = [path for package in ("edge", "kedge", "shared", "workers") for path in (ROOT / package).rglob("*.py")]
    found = [path.name for path in sources if POSSESSIVE_GROUP.search(path.read_text())]

    assert sources and found == [], "Write (?>(?:...)*) in place of (?:...)*+"
