"""A LiteLLM config as it is read. Each key that is used is taken out, so what is left was not carried over."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

FROM_VARIABLE = "os.environ/"
# What a copy from a web page or a chat brings with it, and an editor may not show.
_STRAYS = {b"\t": "a tab", "\xa0".encode(): "a no-break space", b"```": "a Markdown fence"}


class NotCarried(Exception):
    """The message says why, and holds no secret."""


class Table:
    def __init__(self, keys: object, what: str, variables: Mapping[str, str]) -> None:
        if not isinstance(keys, dict | None):
            raise NotCarried(f"{what} must be a mapping")
        self.left = {str(name): value for name, value in (keys or {}).items() if value is not None}
        self.variables = variables

    def take(self, name: str) -> Any:
        return self.left.pop(name, None)

    def table(self, name: str) -> "Table":
        return Table(self.take(name), name, self.variables)

    def items(self, name: str) -> list[Any]:
        listed = self.take(name) or []
        if not isinstance(listed, list):
            raise NotCarried(f"{name} must be a list")
        return listed

    def text(self, name: str, usual_variable: str = "") -> str:
        """Kedge reads only keys from the environment, so any other `os.environ/NAME` is filled in now."""
        value = self.take(name)
        if value is None:
            return self.variables.get(usual_variable, "").strip()
        if isinstance(value, dict | list):
            raise NotCarried(f"{name} must be one value")
        text = str(value).strip()
        if not text.startswith(FROM_VARIABLE):
            return text
        variable = text.removeprefix(FROM_VARIABLE)
        if not self.variables.get(variable):
            raise NotCarried(f"{name} comes from {variable}: set that, and import again")
        return self.variables[variable].strip()

    def number(self, name: str) -> float | None:
        """YAML reads `3e-06` as text."""
        if not (text := self.text(name)):
            return None
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise NotCarried(f"{name} must be a number, zero or more")
        return number


def read(path: Path) -> dict[str, Any]:
    """With the files that it includes. As in LiteLLM, their lists are added to its own, and the rest replaces it."""
    config = _mapping(path)
    included = config.pop("include", None) or []
    for name in included if isinstance(included, list) else [included]:
        for key, value in _mapping(path.parent / str(name)).items():
            is_added = isinstance(value, list) and isinstance(config.get(key), list)
            config[key] = config[key] + value if is_added else value
    return config


def _mapping(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        config = yaml.safe_load(data)
    except OSError as fault:
        raise NotCarried(f"{path}: {fault.strerror}") from None
    except yaml.MarkedYAMLError as fault:  # Its own text quotes the line, which may hold a key.
        line = f", line {fault.problem_mark.line + 1}" if fault.problem_mark else ""
        strays = "".join(f". The file has {name}" for stray, name in _STRAYS.items() if stray in data)
        raise NotCarried(f"{path}{line}: {fault.problem}{strays}") from None
    except yaml.YAMLError:
        raise NotCarried(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    except (RecursionError, ValueError) as fault:
        raise NotCarried(f"{path}: it cannot be read as YAML: {fault}") from None
    if not isinstance(config, dict):
        raise NotCarried(f"{path}: it is not a LiteLLM config, which has a model_list")
    return config
