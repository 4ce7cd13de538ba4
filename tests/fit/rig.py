"""A request as a target gets it, in a few words."""

from functools import cache

from shared import wire
from shared.config.settings import Config
from shared.dialects import DIALECTS
from tests.presets import EVERY_PRESET
from workers.pipeline.fit import fit
from workers.pipeline.fit.lesson import NO_LESSON, as_known
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target

GO = {"role": "user", "content": "Go."}
_CONFIG = Config.model_validate({"providers": EVERY_PRESET})


@cache
def target(name, window=None):
    """A preset, or `preset:model`."""
    preset, _, model = name.partition(":")
    return Target("id", _CONFIG.providers[preset].for_model(model), model, "account", {}, False, (), window)


def request(dialect, turns=(GO,), **fields):
    return Request.of(DIALECTS[dialect], {DIALECTS[dialect].history_field: list(turns), **fields})


def fitted(given, name, lesson=NO_LESSON, window=None, tokens=20):
    return fit(given, as_known(target(name, window), lesson, {}), lesson, tokens)


def sent(dialect, name, turns=(GO,), **fields):
    return wire.loads(fitted(request(dialect, turns, **fields), name).request.encode())


def settings(given):
    return {name: part.value for name, part in given.fields.items() if name != given.dialect.history_field}
