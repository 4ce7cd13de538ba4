"""What an import left out or changed, worded for someone who has the LiteLLM config open."""

import re
from collections import defaultdict

from shared.usage.export import printable

MOST_NAMES = 4
NEEDLESS = "Kedge needs no such setting"
# By a pattern for a key's name: what to do in its place. The first match wins.
ADVICE = {
    r"drop_params|modify_params|cache_control_injection_points|.*_pre_call_checks": NEEDLESS,
    r"api_version|id|supports_.*|telemetry": NEEDLESS,
    r"rpm|tpm|weight|max_parallel_requests": "pools follow each provider's own rate limits",
    r"max_budget|budget_duration|.*_budget_config|default_team_settings": "set budget_usd on a tenant or a key",
    r"temperature|top_p|max_(completion_)?tokens|reasoning_effort|thinking|seed": (
        "a target's `body` can set it, but over the client's own value"
    ),
    r"(stream_)?timeout|(max|num)_retries": "Kedge has one value for all models, in [limits] or [failover]",
    r"database_url|store_model_in_db": "keys, teams and models in LiteLLM's database stay there: see `kedge key`",
    r"redis_.*": "give Kedge a Redis of its own, with --redis",
    r"cache|cache_params": "Kedge keeps the provider's prompt cache warm, and stores no replies",
    r"(success_|failure_)?callbacks?": "Kedge has /metrics, and traces under [telemetry]",
    r"alerting.*": "see webhook_url under [alerts]",
    r"aws_.*": "Kedge takes AWS's usual credentials: variables, a profile or a role",
    r"vertex_credentials": "set GOOGLE_APPLICATION_CREDENTIALS",
    r"azure_ad_token|tenant_id|client_(id|secret)": "Kedge signs in to Entra by Azure's usual variables or identity",
    r"access_groups|allowed_.*": "set `models` on a tenant or a key",
    r"environment_variables": "set them where Kedge runs",
    r"guardrails": "Kedge has none, so these calls are not screened",
}


class Report:
    def __init__(self) -> None:
        self._models: dict[str, list[str]] = defaultdict(list)
        self._settings: dict[str, list[str]] = defaultdict(list)
        self._changes: dict[str, list[str]] = defaultdict(list)

    def model_left_out(self, name: str, reason: str) -> None:
        self._models[reason].append(name)

    def setting_left_out(self, path: str, model: str = "", reason: str = "") -> None:
        key = path.rpartition(".")[2]
        advice = reason or next((text for pattern, text in ADVICE.items() if re.fullmatch(pattern, key)), "")
        self._settings[f"{path}: {advice}" if advice else path].append(model)

    def changed(self, text: str, name: str = "") -> None:
        self._changes[text].append(name)

    def text(self) -> str:
        sections = {
            "Deployments that were not carried over:": [
                f"{', '.join(dict.fromkeys(names))}: {reason}" for reason, names in self._models.items()
            ],
            "Settings that were not carried over:": [text + _of(names) for text, names in self._settings.items()],
            "Before you start Kedge:": [text + _of(names) for text, names in self._changes.items()],
        }
        return "\n\n".join(
            "\n".join([title, *(f"  - {printable(line)}" for line in lines)])
            for title, lines in sections.items()
            if lines
        )


def _of(names: list[str]) -> str:
    names = list(filter(None, dict.fromkeys(names)))
    more = f" and {len(names) - MOST_NAMES} more" * (len(names) > MOST_NAMES)
    return f" ({', '.join(names[:MOST_NAMES])}{more})" if names else ""
