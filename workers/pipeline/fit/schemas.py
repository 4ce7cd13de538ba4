"""A tool's JSON Schema, without the keywords that a target refuses. What those said goes into its description."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from shared import wire
from shared.wire import Json, objects

_CHOICES = ("anyOf", "oneOf", "allOf")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")  # Their keys are the user's, and no keywords.
_NESTED = ("items", "prefixItems", "additionalProperties", "not", "if", "then", "else", *_CHOICES)
_SAY_NOTHING = ("$schema", "$id", "$comment")


class SchemaRules(NamedTuple):
    refused_at_top: frozenset[str]
    refused: frozenset[str]
    needs_items: bool
    closes_objects: bool = False  # Those that list their properties and say nothing of others.


def fit(schema: Json, rules: SchemaRules) -> Json:
    if rules.refused_at_top:
        schema = _without(_with_fields_of_branches(schema, rules.refused_at_top), rules.refused_at_top)
        if schema.get("type") != "object":
            schema = {**schema, "type": "object", "properties": schema.get("properties", {})}
    fitted: Json = _everywhere(schema, rules) if rules.refused or rules.needs_items else schema
    return fitted


def _with_fields_of_branches(schema: Json, refused: frozenset[str]) -> Json:
    """The model must still see every field. One is required only if it is so whichever branch is taken."""
    for keyword in _CHOICES:
        listed = [_resolved(branch, schema) for branch in objects(schema.get(keyword))]
        branches = list({id(branch): branch for branch in listed}.values())  # A definition counts once.
        if keyword not in refused or not branches:
            continue
        forms: defaultdict[str, dict[bytes, Any]] = defaultdict(dict)
        for branch in branches:
            for name, form in _properties(branch).items():
                forms[name][wire.canonical(form)] = form
        joint = "allOf" if keyword == "allOf" else "anyOf"
        merged = {name: _joined(joint, list(distinct.values())) for name, distinct in forms.items()}
        schema = schema | {"properties": merged | _properties(schema)}
        demands = Counter(name for branch in branches for name in dict.fromkeys(_required(branch)))
        if names := [name for name, count in demands.items() if keyword == "allOf" or count == len(branches)]:
            schema["required"] = list(dict.fromkeys(_required(schema) + names))
    return schema


def _joined(keyword: str, forms: list[Any]) -> Any:
    return forms[0] if len(forms) == 1 else {keyword: forms}


def _properties(schema: Json) -> Json:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _resolved(branch: Json, root: Json) -> Json:
    place, _, name = str(branch.get("$ref")).removeprefix("#/").partition("/")
    definitions = root.get(place)
    found = definitions.get(name) if isinstance(definitions, dict) else None
    return found if isinstance(found, dict) else branch


def _without(schema: Json, refused: frozenset[str]) -> Json:
    if refused.isdisjoint(schema):
        return schema
    kept = {key: value for key, value in schema.items() if key not in refused}
    said = {key: value for key, value in schema.items() if key in refused and key not in _SAY_NOTHING}
    if isinstance(said.get("const"), str):
        kept["enum"] = [said.pop("const")]
    if said.get("additionalProperties") is False:
        del said["additionalProperties"]
    if said:
        kept["description"] = f"{kept.get('description') or ''} Must also satisfy: {wire.dumps_text(said)}".strip()
    return kept


def _everywhere(schema: Any, rules: SchemaRules) -> Any:
    if isinstance(schema, list):
        return [_everywhere(item, rules) for item in schema]
    if not isinstance(schema, dict):
        return schema
    fitted = dict(_without(schema, rules.refused))
    for key, inner in fitted.items():
        if key in _NESTED:
            fitted[key] = _everywhere(inner, rules)
        elif key in _BY_NAME and isinstance(inner, dict):
            fitted[key] = {name: _everywhere(form, rules) for name, form in inner.items()}
    kind = fitted.get("type")
    if rules.needs_items and (kind == "array" or (isinstance(kind, list) and "array" in kind)):
        fitted.setdefault("items", {})
    if rules.closes_objects and "properties" in fitted:
        fitted.setdefault("additionalProperties", False)
    return fitted
