"""A replay's result, as data and as text."""

import textwrap
from collections import Counter
from datetime import UTC, datetime

import click
import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from kedge.replay.bills import comparison, dollars, metered, total
from kedge.replay.player import Played
from kedge.replay.recorded import Notes
from shared.config.settings import Config
from shared.usage.export import printable
from shared.wire import Json
from workers.pipeline.target import USUAL_RATIOS

VERSION = 1
MOST_SKIPPED_SHOWN = 20
BILLS = {"without": "Without Kedge", "with": "With Kedge", "pings": "  of which pings", "recorded": "As recorded"}
COLUMNS = {"input": "Fresh", "cache_read": "Read", "cache_write": "Written", "output": "Output"}


def summary(config: Config, played: list[Played], notes: Notes) -> Json:
    records = [record for each in played for record in each.records]
    priced = [each for each in played if _is_priced(each)]
    pings = [record for record in records if record.shape == "keep-warm"]
    recorded = [each.recorded for each in played if each.recorded]
    bills = {"without": total(each.direct for each in played), "with": metered(records)}
    bills |= {"pings": metered(pings)} if pings else {}
    bills |= {"recorded": total(recorded)} if len(recorded) == len(played) else {}
    return {
        "version": VERSION,
        "calls": len(played),
        "bills": {name: msgspec.structs.asdict(bill.tokens) | {"cost_usd": bill.cost} for name, bill in bills.items()},
        "priced": {
            "calls": len(priced),
            "without_usd": total(each.direct for each in priced).cost if priced else None,
            "with_usd": total(metered(each.records) for each in priced).cost if priced else None,
        },
        "unpriced_models": sorted({each.model for each in played if not _is_priced(each)}),
        "share_at_usual_ratios": USUAL_RATIOS.cost(bills["with"].tokens)
        / max(1, USUAL_RATIOS.cost(bills["without"].tokens)),
        "misses": [
            each.call.place._asdict()
            | {"time": datetime.fromtimestamp(record.at, UTC).isoformat(timespec="seconds")}
            | msgspec.structs.asdict(record.miss)
            for each in played
            for record in each.records
            if record.miss
        ],
        "skipped": skipped(notes),
        "assumptions": [
            "Providers are simulated and token counts estimated, so trust the difference more than either bill.",
            f"Compression is at `{config.compression.level or 'safe'}` and keep-warm is "
            f"{'on' if config.cache.keep_warm else 'off'}. The model's replies are the same either way.",
            *(["Without Kedge, a call goes to the first target of its model."] if config.models else []),
            *sorted(notes.assumed),
        ],
    }


def skipped(notes: Notes) -> list[Json]:
    return [place._asdict() | {"reason": reason[:300]} for place, reason in sorted(notes.skipped.items())]


def _is_priced(played: Played) -> bool:
    return None not in (played.direct.cost, metered(played.records).cost)


def warn(lines: list[Json]) -> None:
    for line in lines[:MOST_SKIPPED_SHOWN]:
        click.echo(printable(f"{line['file']}, line {line['line']}: skipped: {line['reason']}"), err=True)
    if len(lines) > MOST_SKIPPED_SHOWN:
        click.echo(f"{len(lines) - MOST_SKIPPED_SHOWN:,} more lines were skipped. --json lists them all.", err=True)


def show(result: Json) -> None:
    _show_misses(result["misses"])
    click.echo("\nAssumed:")
    for assumption in result["assumptions"]:
        click.echo(textwrap.fill(assumption, 80, initial_indent="- ", subsequent_indent="  "))
    click.echo(f"\nCalls replayed: {result['calls']:,}. Lines skipped: {len(result['skipped']):,}.\n")
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in (*COLUMNS.values(), "Cost"):
        table.add_column(heading, justify="right")
    for name, bill in result["bills"].items():
        table.add_row(BILLS[name], *(f"{bill[column]:,}" for column in COLUMNS), dollars(bill["cost_usd"]))
    Console(width=200, highlight=False).print(table)
    click.echo()
    priced = result["priced"]
    unpriced = result["unpriced_models"]
    if unpriced:
        click.echo(printable(f"No price is known for {', '.join(unpriced)}. Give one with --config."))
        share = f"{result['share_at_usual_ratios']:.1%} of the bill without it"
        click.echo(f"At the usual ratios between prices, the bill with Kedge is {share}.")
    if priced["calls"]:
        which = f"the other calls ({priced['calls']:,})" if unpriced else "these calls"
        click.echo(f"With Kedge, {which} would cost {comparison(priced['with_usd'], priced['without_usd'])}.")


def _show_misses(misses: list[Json]) -> None:
    click.echo("Cache misses, with Kedge:" if misses else "With Kedge there is no cache miss.")
    for miss in misses:
        if miss["tokens"]:
            place = f"{miss['file']}, line {miss['line']}, at {miss['time']}"
            price = f"{miss['tokens']:,} tokens, cost {dollars(miss['cost_usd'])}"
            click.echo(printable(f"- {place}: {miss['cause']} ({miss['detail']}): {price}"))
    for cause, count in Counter(miss["cause"] for miss in misses if not miss["tokens"]).items():
        click.echo(f"- {cause}: {count:,}, with nothing to read")
