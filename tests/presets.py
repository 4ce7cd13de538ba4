"""The least that a config must say to use each preset."""

from shared.config.presets import PRESETS

_PLACES = {"bedrock": {"region": "us-west-2"}, "vertex": {"project": "team", "region": "global"}}
EVERY_PRESET = {name: {"preset": name, "base_url": "http://unused.invalid"} | _PLACES.get(name, {}) for name in PRESETS}
