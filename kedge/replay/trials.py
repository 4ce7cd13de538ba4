"""The same calls under each mix of the optional savings, to find the config that would have saved most."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import click

from kedge.replay.bills import Charge, comparison, dollars, metered, total
from kedge.replay.player import Played
from shared.config.savings import Level
from shared.config.settings import Config
from shared.wire import Json
from workers.pipeline.target import USUAL_RATIOS

LEVELS: tuple[Level, ...] = ("safe", "dedupe")
WORTH_A_CHANGE = 0.002  # Of the bill. A smaller gain is within the error of a simulation.


class Mix(NamedTuple):
    level: Level
    keep_warm: bool

    @classmethod
    def of(cls, config: Config) -> "Mix":
        return cls(config.compression.level or "safe", config.cache.keep_warm)

    def applied_to(self, config: Config) -> Config:
        cache = config.cache.model_copy(update={"keep_warm": self.keep_warm})
        compression = config.compression.model_copy(update={"level": self.level})
        return config.model_copy(update={"cache": cache, "compression": compression})

    @property
    def name(self) -> str:
        return f"{self.level} and keep_warm" if self.keep_warm else self.level

    @property
    def toml(self) -> str:
        return f'[cache]\nkeep_warm = {str(self.keep_warm).lower()}\n\n[compression]\nlevel = "{self.level}"\n'


def alternatives(config: Config) -> list[Mix]:
    """The plainest first."""
    mixes = [Mix(level, keep_warm) for keep_warm, level in product((False, True), LEVELS)]
    return [mix for mix in mixes if mix != Mix.of(config)]


def summary(runs: Mapping[Mix, list[Played]]) -> Json:
    """The first run has the config as it was given. Of those that cost about the least, the earliest is best."""
    given = next(iter(runs))
    direct = total(each.direct for each in runs[given])
    bills = {mix: metered(record for each in played for record in each.records) for mix, played in runs.items()}
    shares = {mix: _share(bill, direct) for mix, bill in bills.items()}
    best = next(mix for mix, share in shares.items() if share <= min(shares.values()) * (1 + WORTH_A_CHANGE))
    rows = {mix: mix._asdict() | {"name": mix.name, "cost_usd": bills[mix].cost, "share": shares[mix]} for mix in runs}
    return {"configs": list(rows.values()), "best": rows[best] | {"is_given": best == given, "toml": best.toml}}


def _share(bill: Charge, direct: Charge) -> float:
    """Of the bill without Kedge."""
    if bill.cost is None or not direct.cost:
        return USUAL_RATIOS.cost(bill.tokens) / max(1, USUAL_RATIOS.cost(direct.tokens))
    return bill.cost / direct.cost


def show(result: Json) -> None:
    click.echo("\nUnder each config, and as a share of the bill without Kedge:")
    for row in result["configs"]:
        click.echo(f"  {row['name']:<22}{dollars(row['cost_usd']):>12}{row['share']:>9.1%}")
    best = result["best"]
    if best["share"] > 1 - WORTH_A_CHANGE:
        click.echo("\nNo config would have made a clear saving on these calls.")
        return
    direct = result["bills"]["without"]["cost_usd"]
    if best["cost_usd"] and direct:
        click.echo(f"With {best['name']}, these calls would cost {comparison(best['cost_usd'], direct)}.")
    if best["keep_warm"]:
        click.echo("Pings need an API key: Kedge sends none with a subscription login.")
    which = "The config replayed above" if best["is_given"] else "This config"
    click.echo(f"\n{which} would have saved most:\n\n{best['toml']}", nl=False)
