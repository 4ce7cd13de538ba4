import json

import pytest

from shared.config.read_tools import DEFAULT_READ_TOOLS
from shared.dialects import CHAT, MESSAGES, RESPONSES
from workers.pipeline.edits.anchor import Known, Policy, anchor
from workers.pipeline.edits.compress import Source, SourceIndex, compress
from workers.pipeline.history import chain
from workers.pipeline.history.request import Request

from .history import History, code, numbered
from .test_safe import RECORDS, TABLE

FILE = f"{RECORDS}\n\x1b[0m" + "pass\n" * 200 + "\n".join(code(9) * 2)
TEXT = "\n".join(code(20))
MAY_PRINT_A_FILE = [
    "cat a.json",
    "cd x && head -n 50 a.json",
    "type a.json",
    "gc a.json",
    "grep '' a.json",
    "jq . a",
    "python3 -c \"print(open('a').read())\"",
    "python -m json.tool a",
    "./show",
    "git -C x show HEAD~1:a.json",
    "git diff",
    "git log -p",
    "git log -3p",
    "git log --unified=3",
    "git stash show -p",
    "bash -c 'cat config/tree'",
    "bash -c 'ls ' ; cat 'a'",
    "curl https://example.com/a.json5#top",
    "curl https://example.com/Pipfile",
    "ls | xargs cat",
    "ls | cat a",
    "ls | head -n 5 a",
    "ls | grep 404 a",
    "ls | grep -r x",
    "ls || head",
    "ls\ncat a",
    "ls & cat a",
    "(ls; cat a) 2>&1",
    "ls > b; cat a",
    'echo "$(cat a)"',
    "echo `cat a`",
    "ls | cat < a",
    "find . -exec cat {} +",
    "make show-config",
    "npm run dump",
    "tsc --showConfig",
    "curl file:///a",
    "curl -s https://example.com/repo/main/package.json",
    "gh api repos/a/b/contents/Makefile",
    "kubectl exec web -- cat a",
    "echo 'open",
    ["bash", "-lc", "cat a.json"],
]


@pytest.mark.parametrize("level", ["safe", "dedupe"])
def test_whatever_may_be_a_file_stays_exact(level):
    calls = [
        ("Read", {}),
        ("mcp__files__read_file", {}),
        ("mcp__disk__load", {"path": "Makefile"}),
        ("fetch", {"what": "config/app.json"}),
        ("getFileText", {"id": 7}),
        ("exec", 'text(await tools.exec_command({cmd: "pwd\\ncat a.json"}))'),
        ("exec", 'await tools.exec_command({cmd: "ls"}); text(await tools.exec_command({cmd: next}))'),
        ("exec_command", {"cmd": "cat a.json"}),
        ("write_stdin", {"session_id": 1}),
        ("BashOutput", {"id": "1"}),
        ("notebook_cell", {"code": "print(text)"}),
        ("run_commands", {"commands": ["cd x", "cat a"]}),
        ("spawn", {"command": "find", "args": [".", "-exec", "cat", "{}", "+"]}),
        ("TaskOutput", {"task_id": "1"}),
        ("wait", {"cell_id": "1"}),
        ("get_pull_request_diff", {"number": 1}),
        ("call_tool", {"name": "peek", "arguments": {"file": "Pipfile"}}),
        ("batch", {"steps": ["a.conf"]}),
        ("WebFetch", {"url": "https://example.com/a.conf?ref=main"}),
        *(("peek", {"at": name}) for name in ("C:\\x\\a.conf", "my app/a b.json", "a.geojson", "cat .eslintrc")),
        ("", None),
        *(("shell", {"command": command}) for command in MAY_PRINT_A_FILE),
    ]
    sources = [Source("result", "1", tool, given, (FILE,)) for tool, given in calls]
    assert [source.input for source in sources if compress(source, SourceIndex(), level, DEFAULT_READ_TOOLS)] == []


@pytest.mark.parametrize(
    "command",
    [
        "gh api repos/a/b/issues | head -n 50",
        "cd web && CI=1 npm run test:unit 2>&1 | tail -20",
        "uv run python -m pytest tests/test_a.py | grep -A 3 'a b'",
        "curl -s https://api.example.com/v1/orders",
        "bash -lc 'cd web && ls'",
        ["bash", "-lc", "kubectl get pods -o json"],
    ],
)
def test_a_command_known_to_print_its_own_report_is_compressed(command):
    assert History("safe").run(RECORDS, command=command) == TABLE


@pytest.mark.parametrize("opening", ["Exit code: 0", '{"error": null}', "this.showError(text)"])
def test_a_result_that_only_mentions_failure_is_compressed(opening):
    sent = History("safe").run(f"{opening}\n{RECORDS}", "query", sql="SELECT o.id FROM shop.orders o")
    assert sent == f"{opening}\n{TABLE}"


def test_a_script_that_only_runs_such_a_command_is_compressed():
    history = History("safe")
    call = history.call("exec", 'text((await tools.exec_command({"cmd": "cd x\\npytest -q"})).output)')
    assert history.answer(call, RECORDS) == (TABLE,)


def test_the_configured_read_tools_replace_the_defaults():
    assert compress(Source("result", "1", "peek", {}, (RECORDS,)), SourceIndex(), "safe", ["peek"]) is None
    assert compress(Source("result", "1", "Read", {}, (RECORDS,)), SourceIndex(), "safe", ["peek"]).texts == (TABLE,)


def test_a_search_folds_its_paths_and_keeps_the_text_of_each_match():
    matches = [f"{n}:\x1b[0m raise ValueError('the same long message')" for n in range(9)]
    sent = History("safe").run("\n".join(f"/home/ann/shop/app.py:{m}" for m in matches), "Grep", pattern="raise")
    assert sent.split("\n") == ['[next 9 lines start with "/home/ann/shop/app.py:"]', *matches]
    assert History("safe").run(RECORDS, "Grep", pattern=".") == RECORDS


@pytest.mark.parametrize(
    "opening",
    [
        "Error: no such table",
        '{"error": "denied"}',
        "The user doesn't want to proceed with this tool use.",
        "exec command rejected by user",
        "Traceback (most recent call last):",
        "[ERROR] No such table",
        "java.sql.SQLException: no such table",
        "An error occurred while running the tool.",
        "Script failed",
        '{"success": false}',
        "Wall time: 1 seconds\nProcess exited with code 1",
        "The tool call was denied.",
        "Tool execution was not approved.",
        "The user chose to skip the tool call.",
    ],
)
def test_an_error_or_refusal_without_a_flag_stays_whole(opening):
    history, text = History(), f"{opening}\n{RECORDS}\n{TEXT}"
    assert [history.run(text), history.run(text)] == [text, text]


@pytest.mark.parametrize(
    "again",
    [
        lambda history: history.read(numbered(code(20))),
        lambda history: history.read(numbered(code(20)[5:], 6)),
        lambda history: history.run(TEXT, command="cat src/app.py"),
    ],
    ids=["the same call", "a part", "another tool"],
)
def test_a_model_that_asks_again_after_a_note_gets_the_text(again):
    history = History()
    history.read(numbered(code(20)))
    assert "[same as" in history.read(numbered(code(20)))
    history.run("ok")
    again(history)
    assert history.shrunk is None


def test_a_model_that_asks_again_for_folded_output_gets_it_as_it_came():
    history = History("safe")
    assert [history.run(RECORDS), history.run(RECORDS)] == [TABLE, RECORDS]


def exchange(dialect, name, text, call=(), result=()):
    if dialect is MESSAGES:
        use = {"type": "tool_use", "id": name, "name": "query", "input": {"q": name}, **dict(call)}
        answer = {"type": "tool_result", "tool_use_id": name, "content": text, **dict(result)}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    function = {"name": "query", "arguments": json.dumps({"q": name})}
    if dialect is CHAT:
        calls = [{"id": name, "type": "function", "function": function}]
        return [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "tool_call_id": name, "content": text}]
    return [
        {"type": "function_call", "call_id": name, **function, **dict(call)},
        {"type": "function_call_output", "call_id": name, "output": text, **dict(result)},
    ]


def edited(dialect, *exchanges):
    """For each exchange in turn, whether its result was changed."""
    turns, known, changed = [{"role": "user", "content": "Go."}], Known(), []
    for more in exchanges:
        turns += more
        history = chain.History(Request.of(dialect, {dialect.history_field: turns}))
        new = anchor(history, known, Policy("dedupe")).new
        known.entries |= new
        changed.append(any(new.values()))
    return changed


SCRIPT = {"caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}}


@pytest.mark.parametrize(
    ("dialect", "call", "result", "changes"),
    [
        (MESSAGES, {"caller": {"type": "direct"}}, {"is_error": False}, True),
        (MESSAGES, SCRIPT, {}, False),
        (MESSAGES, {}, {"is_error": True}, False),
        (MESSAGES, {}, {"status": "failed"}, False),
        (RESPONSES, {}, {"status": "completed"}, True),
        (RESPONSES, {"caller": {"type": "program", "caller_id": "p"}}, {}, False),
        (RESPONSES, {}, {"caller": {"type": "program", "caller_id": "p"}}, False),
    ],
)
def test_errors_and_results_for_a_program_go_as_they_came(dialect, call, result, changes):
    assert edited(dialect, exchange(dialect, "a", RECORDS, call, result)) == [changes]


def test_no_note_points_at_what_only_a_program_saw():
    assert edited(MESSAGES, exchange(MESSAGES, "a", TEXT, SCRIPT), exchange(MESSAGES, "b", TEXT)) == [False, False]


@pytest.mark.parametrize("dialect", [MESSAGES, CHAT, RESPONSES])
def test_the_third_asking_gets_the_text_in_any_dialect(dialect):
    assert edited(dialect, *(exchange(dialect, name, TEXT) for name in "abc")) == [False, True, False]
