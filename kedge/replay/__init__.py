"""`kedge replay`: recorded calls through the real pipeline, offline, and their bill with and without Kedge."""

import asyncio
import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import click
import structlog
from pydantic import ValidationError

from kedge import options
from kedge.processes.check import checked_config
from kedge.replay import report, trials
from kedge.replay.codex import CodexTranscript
from kedge.replay.player import Played, play
from kedge.replay.recorded import Notes, Place, Recorded
from kedge.replay.request_log import RequestLog
from kedge.replay.transcript import Transcript
from kedge.replay.trials import Mix
from shared.config.settings import Config
from shared.telemetry import logs
from shared.usage.export import printable

REPEATED = "A reply that stands in several transcripts, as after a fork, is counted once."
ITEMS_PER_PROGRESS_LINE = 200
Item = TypeVar("Item")


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@options.config
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--quick", is_flag=True, help="Replay once, and try no other config.")
def replay(paths: tuple[Path, ...], config_path: Path | None, as_json: bool, quick: bool) -> None:
    """Show what Kedge would have saved on your own calls, and the config that would have saved most.

    Each FILE is a transcript of Claude Code or Codex, a JSONL of requests, or a folder of these, such as
    ~/.claude/projects or ~/.codex/sessions. Providers are simulated: no key is used, and nothing leaves this machine.
    """
    config = checked_config(config_path, needs_provider_keys=False)
    notes = Notes()
    os.environ["no_proxy"] = "*"  # A proxy would be sent the calls to the simulators.
    logs.as_json("replay")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    calls = read(paths, notes)
    played = _play(config, calls, "Replaying calls", notes) if calls else []
    report.warn(report.skipped(notes))
    if not played:
        raise click.ClickException(
            "No call to replay. Give Claude Code or Codex transcripts, or one JSON request a line."
        )
    result = report.summary(config, played, notes)
    if not as_json:
        report.show(result)
    if not quick:
        result |= trials.summary(_under_each_mix(config, played))
    if as_json:
        click.echo(json.dumps(result, indent=2))
    elif not quick:
        trials.show(result)


def _under_each_mix(config: Config, played: list[Played]) -> dict[Mix, list[Played]]:
    calls = [each.call for each in played]
    runs = {Mix.of(config): played}
    for mix in trials.alternatives(config):
        runs[mix] = _play(mix.applied_to(config), calls, f"Trying {mix.name}", Notes())
    return runs


def _play(config: Config, calls: list[Recorded], label: str, notes: Notes) -> list[Played]:
    return asyncio.run(play(config, _with_progress(calls, label), calls[0].at, notes))


def read(paths: tuple[Path, ...], notes: Notes) -> list[Recorded]:
    """The calls of all the files, in the order of their times."""
    found = [file for path in paths for file in (sorted(path.rglob("*.jsonl")) if path.is_dir() else [path])]
    files = list({file.resolve(): file for file in found}.values())
    calls: dict[str | Place, Recorded] = {}
    for call in (call for file in _with_progress(files, "Reading files") for call in _read_file(file, notes)):
        if calls.setdefault(call.id or call.place, call) is not call:
            notes.assumed.add(REPEATED)
    return sorted(calls.values(), key=lambda call: call.at)


def _read_file(path: Path, notes: Notes) -> list[Recorded]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as fault:
        raise click.ClickException(printable(f"Cannot read {path}: {fault.strerror}.")) from None
    transcript = Transcript(notes)
    codex = CodexTranscript(notes)
    requests = RequestLog(notes)
    for number, line in enumerate(lines, 1):
        place = Place(str(path), number)
        try:
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            match json.loads(text):
                case {"body": _} | {"model": _, "messages": _} | {"model": _, "input": _} as value:
                    requests.add(place, value)
                case {"type": str(), "payload": _} as value:
                    codex.add(place, value)
                case {"type": str()} as value:
                    transcript.add(place, value)
                case _:
                    raise ValueError("it is neither a line of a transcript nor a request")
        except (ValueError, RecursionError) as fault:
            notes.skipped[place] = _reason(fault)
    return [*transcript.calls(), *codex.calls(), *requests.calls()]


def _reason(fault: Exception) -> str:
    match fault:
        case UnicodeDecodeError():
            return "it is not UTF-8; save the file as UTF-8"
        case json.JSONDecodeError():
            return f"it is not one JSON value ({fault.msg}: column {fault.colno})"
        case ValidationError():
            return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in fault.errors()[:2])
        case RecursionError():
            return "it is nested too deeply"
    return str(fault)


def _with_progress(items: list[Item], label: str) -> Iterator[Item]:
    """A bar on a terminal, and elsewhere a line now and then."""
    with click.progressbar(items, label=label, show_pos=True, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        for number, item in enumerate(bar):
            if bar.hidden and not number % ITEMS_PER_PROGRESS_LINE:
                click.echo(f"{label}: {number + 1:,} of {len(items):,}", err=True)
            yield item
