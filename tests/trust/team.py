"""The fleet of a team: two edges, client keys, and a provider key inside."""

from shared.server.access import key_hash, new_key
from tests.fleet import SIMULATED

PROVIDER_KEY = "sk-planted-configured-key"
_TENANTS = {
    "ada": "",
    "bob": "",
    "root": "admin = true",
    "narrow": 'models = ["small-*"]',
    "hasty": "requests_per_minute = 5",
    "thrifty": "budget_usd = 1",
    "broke": "budget_usd = 0",
}
KEYS = {name: new_key() for name in _TENANTS}
CONFIG = f"""{SIMULATED}
[providers.other]
preset = "anthropic"
base_url = "PROVIDER"
api_key = "{PROVIDER_KEY}"

[providers.open]
base_url = "PROVIDER/v1"

[models.configured]
targets = [{{ provider = "other", model = "simulated" }}]

[models.keyless]
targets = [{{ provider = "open", model = "simulated" }}]

[models.crossed]
targets = [{{ provider = "openai", model = "simulated" }}]

[models.priced]  # A tenth of a cent for each output token.
targets = [{{ provider = "openai", model = "simulated", price = {{ input = 0, output = 1000 }} }}]
""" + "".join(f'\n[tenants.{name}]\nkeys = ["{key_hash(KEYS[name])}"]\n{rule}\n' for name, rule in _TENANTS.items())
