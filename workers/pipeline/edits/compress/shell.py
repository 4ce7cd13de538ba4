"""Which shell commands are known to print a report of their own. Any other may have printed a file."""

import re
import shlex

from shared import wire

MAX_COMMAND = 2_000  # A longer one is not read.

_OPERATORS = "();<>|&\n"
_HIDDEN = re.compile(r"[<`]|\$\(")  # Input from a file, or a command within a command.
_REDIRECTION = re.compile(r"[\d&]?>>?(?:&\d| *[\w./~-]+)")
_SHELL = re.compile(r"""^(?:\S*/)?(?:ba|z|da)?sh -l?c (?:'([^']*)'\Z|"([^"]*)"\Z|(?!['"]))""")
_LAUNCHER = re.compile(
    r"(?:\w+=\S* |(?:sudo|time|env|npx|bunx|uvx|timeout \S+|(?:uv|poetry|pdm) run|(?:bundle|pnpm) exec) )*"
    r"(?:(?:\S*/)?python[\d.]* (?:-m )?)?(?:\S*/)?"
)
_TASK = r"(?:test|build|lint|check|typecheck|fmt|format|install|ci|all|clean|html)(?:[:_-]\S*)?"
_REPORTS = re.compile(
    "(?:{})(?: .*)?".format(
        "|".join([
            # They say little or nothing, or list names.
            "cd|pwd|echo|export|true|sleep|mkdir|rm|mv|touch|chmod|which|ls|tree|du|df|ps|wc",
            r"find(?!.* -(?:exec|ok))",
            r"git (?:-C \S+ )?(?:status|add|commit|push|pull|fetch|clone|checkout|switch|branch|merge|rebase|stash|log)"
            r"(?!.* (?:-\d*[puvcLU]|--(?:patch|unified|verbose|show-current-patch|cc)|show\b))",
            # Tests, builds, linters and packages.
            r"(?:pytest|unittest|tox|runtests\.py|jest|vitest|mocha|rspec|phpunit|ctest|act|tsc|mypy|pyright|pylint"
            r"|flake8|eslint|ruff check|golangci-lint|cargo clippy|go vet)"
            r"(?!.* --(?:diff|show-?[cC]onfig|print-config|generate-\S+|fix-to-stdout)\b)",
            rf"(?:make|just|mise|npm|pnpm|yarn|bun|cargo|go|dotnet|mvnw?|gradlew?)(?: run)? {_TASK}",
            r"make$|(?:pip3?|uv|apt|apt-get|brew|npm) (?:install|sync|update|list|ls)",
            # Services, unless they are asked for a file.
            r"(?:docker (?:ps|images|logs|inspect|build|pull)|kubectl (?:get|describe|logs|top|events)"
            r"|gh (?:api|run|(?:issue|pr) (?:list|view|checks|status))|curl(?=.* https?://))"
            r"(?!.*(?:contents/|blobs/|readme|raw\b|file\b|configmap| cm\b|[^/][/:][\w.-]*\.[a-z]\w*(?![\w./:-])))",
        ])
    ),
    re.DOTALL,
)  # fmt: skip
# After a pipe, and with no file to open.
_FILTERS = re.compile(
    r"(?:head|tail|cat|nl|sort|uniq)(?: -[nc] \+?\d+| -\w+)*|tee .*|(?:e?grep|jq)(?: -[ABCm] \d+| -[^\W_rRfe]+)* \S+"
)
# Codex's model writes a script, which reaches files only by way of its tools.
_SCRIPT_INPUT = re.compile(r"\btools\b|\bload\(")
_SCRIPTED_COMMAND = re.compile(r'\btools\.exec_command\(\{\s*"?cmd"?:\s*("(?:[^"\\]|\\.)*+")\s*[,}]')


def script_only_reports(script: str) -> bool:
    literals = _SCRIPTED_COMMAND.findall(script[:MAX_COMMAND])
    is_all_known = 0 < len(literals) == len(_SCRIPT_INPUT.findall(script))
    return is_all_known and all(only_reports(_unquoted(literal)) for literal in literals)


def _unquoted(literal: str) -> str:
    try:
        return str(wire.loads(literal))
    except ValueError:  # JavaScript has escapes that JSON lacks.
        return ""


def only_reports(command: str) -> bool:
    command = _SHELL.sub(r"\1\2", command.strip())
    if len(command) > MAX_COMMAND or _HIDDEN.search(command):
        return False
    try:
        steps = _steps(_REDIRECTION.sub(" ", command))
    except ValueError:  # A quotation is left open.
        return False
    return bool(steps) and all(_reports(step) or (piped and _FILTERS.fullmatch(step)) for piped, step in steps)


def _reports(step: str) -> bool:
    launcher = _LAUNCHER.match(step)
    return bool(launcher and _REPORTS.fullmatch(step, launcher.end()))


def _steps(command: str) -> list[tuple[bool, str]]:
    """Each simple command, with one space between words and none in them, after whether a pipe feeds it."""
    words = shlex.shlex(command, posix=True, punctuation_chars=_OPERATORS)
    words.whitespace = " \t\r"
    words.whitespace_split = True
    words.commenters = ""
    steps: list[tuple[bool, list[str]]] = [(False, [])]
    for word in words:
        if word and not word.strip(_OPERATORS):
            steps.append((word == "|", []))
        else:
            steps[-1][1].append(word.replace(" ", "_") or "_")
    return [(piped, " ".join(step)) for piped, step in steps if step]
