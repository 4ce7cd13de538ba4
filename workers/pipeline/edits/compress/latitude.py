"""How far a result may be changed. Unless there is a reason to think that it holds no file, an edit must match it."""

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from itertools import islice

from shared.wire import Json

from .marks import NO_MARK
from .shell import only_reports, script_only_reports
from .source import Source, strings_in

RECENT_RESULTS = 6  # A note in one of these was "just" given.
OPENING = 300  # Characters, in which a result says that it is an error or a refusal.

# Chat and Responses have no flag for these, and not every Messages client sets it.
_ERROR = re.compile(
    r"\A[^\w{\"]*+(?:tool_use_error|traceback|fatal|panic|permission denied|an (?:unexpected )?error"
    r"|(?>(?:(?:tool|mcp|call|command|script|execution|request) )*)(?:[\w.]*(?:error|exception)|failed))\b(?!\()"
    r'|\A\s*\{\s*"(?:errors?"\s*:\s*+(?!null|false|\[\]|"")|is_?error"\s*:\s*true|(?:ok|success)"\s*:\s*false'
    r'|(?:status|type)"\s*:\s*"error")'
    r"|^(?:exit code:?|process exited with code) -?[1-9]",
    re.IGNORECASE | re.MULTILINE,
)
_REFUSED = "rejected|refused|denied|declined|cancell?ed|aborted|interrupted|skipped|not approved"
_REFUSAL = re.compile(
    rf"\buser (?:has )?(?:(?:doesn.t|does not|didn.t|did not) (?:want|approve|allow)|chose (?:not|to skip)|{_REFUSED})"
    rf"|\b(?:{_REFUSED}) by (?:the )?user|\btool (?:call|use|execution) (?:was )?(?:{_REFUSED})"
    r"|\bpermission to use .{0,100} denied",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_RUNNERS = {"bash", "sh", "shell", "powershell", "terminal", "command", "cmd", "exec", "stdin", "repl", "python"}
_CODE = {"code", "script", "program", "chars", "keystrokes", "argv", "ssh"}
_FILES = {"file", "files", "filename", "filepath", "blob", "cat", "notebook", "resource"}
_NAMES_OF_RELAYS = {"output", "wait", "process", "diff", "source"}  # These pass on a command's output, or code.
_READING = {"read", "load", "open", "view", "show", "print", "get", "fetch"}  # With a path, which may be a URL's.
_FILE_NAME = re.compile(
    r"\A(?:file:|[^\s@]*[/\\])?[\w.-]*\.[a-z]\w{0,11}(?:[?#]\S*)?\Z"
    r"|\.(?:\w*json\w?|ya?ml|toml|ini|lock|ipynb|xml|csv|txt|md|py|[jt]sx?|\w+rc)\b"  # Among other words.
)


class Latitude(Enum):
    NONE = auto()  # An error, a refusal, or the input of a program.
    FILE = auto()  # It may hold a file: it stays exact, but for notes on lines that were seen before.
    MATCHES = auto()  # Lines of files, each after its path: only the paths may change.
    REPORT = auto()  # The tool's own words.


def latitude(result: Source, read_tools: Collection[str]) -> Latitude:
    opening = "".join(text[:OPENING] for text in result.texts[:1])
    if result.is_error or result.is_scripted or _ERROR.search(opening) or _REFUSAL.search(opening):
        return Latitude.NONE
    tool = result.tool.rpartition("__")[2]  # MCP: mcp__server__tool.
    if not tool or tool in read_tools or result.tool in read_tools:
        return Latitude.FILE
    if isinstance(result.input, str) and script_only_reports(result.input):
        return Latitude.REPORT
    if result.command:
        return Latitude.REPORT if only_reports(result.command) else Latitude.FILE
    fields = result.input if isinstance(result.input, dict) else {}
    if "pattern" in fields:
        return Latitude.MATCHES
    return Latitude.FILE if _may_open_a_file(tool, fields) else Latitude.REPORT


def _may_open_a_file(tool: str, fields: Json) -> bool:
    named = _words(tool)
    strings = list(strings_in(fields))
    words = named | _words(" ".join([*fields, *(name for name, _ in strings)]))
    if words & {"path", "paths"} and words & _READING:
        return True
    if named & _NAMES_OF_RELAYS or words & (_RUNNERS | _CODE | _FILES):
        return True
    return any(_FILE_NAME.search(text[:OPENING]) for _, text in strings)


def _words(names: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(names)}


def is_asked_again(result: Source, earlier: Sequence[Source]) -> bool:
    """Whether the model has come back, by any tool, for text that it was just given a note for."""
    results = [source for source in earlier if source.kind == "result"]
    noted = [source for source in results if source.noted_marks is not None and source.label == result.label]
    alike = (source for source in reversed(results) if source.tool == result.tool and source.label == result.label)
    same_call = list(islice((source for source in alike if source.input == result.input), 1)) if noted else []
    return any(_withheld(source, result) for source in results[-RECENT_RESULTS:] + same_call)


def _withheld(source: Source, result: Source) -> bool:
    if source.noted_marks is None or not (set(result.marks) - {NO_MARK}).issubset(source.noted_marks):
        return False
    if source.original == result.texts:
        return True
    keys = set(result.keys) - {""}
    return keys.issubset(source.original_keys) and not keys.issubset(source.keys)
