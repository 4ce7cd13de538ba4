"""The config reference and the manual's examples agree with the config's models."""

import tomllib
from typing import get_args

import pytest
from pydantic import SecretStr, TypeAdapter

from shared.config.models import Model, Price, Target
from shared.config.presets import PRESETS
from shared.config.providers import Provider
from shared.config.section import Section
from shared.config.settings import Config, load
from shared.config.tenants import ClientKey, Tenant
from tests.docs import manual

SECTIONS = manual.sections(manual.page("configuration.md"))
SINGLE_TABLES = {name: field.annotation for name, field in Config.model_fields.items()}
TABLES = {
    "Top level": Config,
    **{f"`[{name}]`": kind for name, kind in SINGLE_TABLES.items() if kind in Section.__subclasses__()},
    "`[models.NAME]`": Model,
    "`[[models.NAME.targets]]`": Target,
    "`[prices.NAME]`": Price,
    "`[providers.NAME]`": Provider,
    "`[tenants.NAME]`": Tenant,
    "`[[keys]]`": ClientKey,
}
EXAMPLES = [
    pytest.param(example, id=f"{path.stem}-{number}")
    for path in manual.PAGES
    if path.name != "clients.md"  # Its TOML is Codex's.
    for number, example in enumerate(manual.blocks(path.read_text(), "toml"), 1)
]


def documented(heading):
    return [(key, default) for keys, default, _ in manual.rows(SECTIONS[heading]) for key in manual.code_spans(keys)]


def tables_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return {annotation}
    return {table for inner in get_args(annotation) for table in tables_in(inner)}


def is_empty(value):
    return value is None or (isinstance(value, str | tuple | frozenset | dict | SecretStr) and len(value) == 0)


def test_every_table_has_a_section():
    nested = [tables_in(field.annotation) for table in TABLES.values() for field in table.model_fields.values()]

    assert set().union(*nested) <= set(TABLES.values())
    assert SECTIONS.keys() == TABLES.keys()


@pytest.mark.parametrize("heading", TABLES)
def test_a_section_lists_each_key_once_and_no_other(heading):
    fields = TABLES[heading].model_fields
    has_own_section = {name for name, field in fields.items() if tables_in(field.annotation)} - {"price"}

    assert sorted(key for key, _ in documented(heading)) == sorted(fields.keys() - has_own_section)


@pytest.mark.parametrize("heading", TABLES)
def test_defaults_agree(heading, monkeypatch):
    monkeypatch.delenv("KEDGE_DATABASE_URL", raising=False)
    for key, stated in documented(heading):
        field = TABLES[heading].model_fields[key]
        default = field.get_default(call_default_factory=True)
        if field.is_required():
            assert stated == "Required", key
        elif is_empty(default):
            assert stated == "", key
        elif key == "read_tools":
            assert "shared/config/read_tools.py" in stated
        else:
            value = tomllib.loads(f"value = {stated.strip('`')}")["value"]
            assert TypeAdapter(field.annotation).validate_python(value) == default, key


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_loads_and_sets_something(example, tmp_path):
    path = tmp_path / "kedge.toml"
    path.write_text(example)

    assert load(path) != load(None)


def test_every_preset_is_named():
    named = manual.code_spans(manual.page("providers.md") + manual.page("clouds.md"))

    assert PRESETS.keys() <= set(named)
