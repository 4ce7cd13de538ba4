"""What the manual names exists, and what the product offers is in the manual."""

import re
import shlex
from typing import get_args

import click
import pytest

from kedge.cli import COMMANDS, main
from shared.dialects import DIALECTS
from shared.usage import fields
from shared.usage.query import ROUTES
from shared.usage.record import Cause
from tests.docs import manual

SOURCE = manual.source()
API = manual.page("api.md")
EVERYTHING = "\n".join(path.read_text() for path in manual.PAGES)
each_page = pytest.mark.parametrize("path", manual.PAGES, ids=lambda path: path.name)


@each_page
def test_links_lead_somewhere(path):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", manual.prose(path.read_text())):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert target.exists(), link
        assert not anchor or anchor in manual.anchors(target.read_text()), link


@each_page
def test_named_files_exist(path):
    folders = "|".join([*manual.PACKAGES, "tests", "deploy", "benchmarks"])
    for span in manual.code_spans(path.read_text()):
        if re.fullmatch(rf"({folders})/[\w./-]*", span):
            assert (manual.ROOT / span).exists(), span


def test_pages_that_the_code_names_exist():
    others = [path for folder in ("deploy", "tests", "benchmarks") for path in (manual.ROOT / folder).rglob("*")]
    texts = [path.read_text() for path in others if path.suffix in (".py", ".yaml", ".yml")]
    named = set(re.findall(r"(?<![\w/])docs/([a-z-]+\.md)", "\n".join([SOURCE, *texts])))

    assert named
    assert named <= {path.name for path in manual.PAGES}


@each_page
def test_commands_and_their_options_exist(path):
    text = path.read_text()
    lines = "\n".join(manual.blocks(text, "sh")).splitlines() + manual.code_spans(text)
    for line in lines:
        if line.startswith("kedge "):
            words = shlex.split(line, comments=True)[1:]
            command = main
            while isinstance(command, click.Group) and words and not words[0].startswith("-"):
                command = command.get_command(click.Context(command), words.pop(0))
                assert command, line
            command.make_parser(click.Context(command, **command.context_settings)).parse_args(words)


def test_every_command_is_shown():
    assert [name for name in COMMANDS if f"kedge {name}" not in EVERYTHING] == []


def test_the_routes_are_those_served():
    served = {route.replace("{name:.+}", "NAME") for route in re.findall(r'web\.\w+\("(/[^"]*)"', SOURCE)}
    served |= {f"/v1/usage/{route}" for route in ROUTES}
    for dialect in DIALECTS.values():
        served |= {dialect.route, *(f"{dialect.route}/{action}" for action in dialect.actions)}
    served = {route.partition("/{")[0] for route in served} | {"/v1/messages/batches"}
    spans = [span.split()[-1].removesuffix("/ID") for span in manual.code_spans(API)]

    assert {span for span in spans if span.startswith("/")} - {"/v1"} == served


def test_the_headers_are_those_used():
    header = re.compile(r"x-kedge-[a-z][a-z-]*")

    assert set(header.findall(API)) == set(header.findall(SOURCE))


def test_the_variables_are_those_read():
    variable = re.compile(r"KEDGE_[A-Z_]+")
    between_processes = {"KEDGE_LAST_GOOD_FD", "KEDGE_RUN_TAGS", "KEDGE_SIMULATORS"}

    assert set(variable.findall(API)) == set(variable.findall(SOURCE)) - between_processes


def test_the_metrics_are_those_defined():
    defined = re.findall(r'(Counter|Gauge|Histogram)\(\s*"kedge_(\w+)"', SOURCE)
    listed = set(manual.code_spans(manual.sections(API)["Metrics"])) - {"kedge_"}

    assert listed == {name + "_total" * (kind == "Counter") for kind, name in defined}


def test_every_usage_field_and_cause_is_explained():
    assert set(fields.NAMES) <= set(manual.code_spans(API))
    assert set(get_args(Cause)) <= set(manual.code_spans(manual.page("developer.md")))
