"""Every Redis key. The names are a stored format, and the `1` in their prefix is its version."""

from datetime import date
from typing import NamedTuple

PREFIX = "kedge:1:"


class TenantKey(NamedTuple):
    """A kind of key that each tenant has its own of. Tenant names hold no colon, so none can reach another's."""

    kind: str

    def __call__(self, tenant: str, name: str = "") -> str:
        return f"{PREFIX}t:{tenant}:{self.kind}:{name}"


NOTHING = f"{PREFIX}nothing"  # Never stored. Deleting it shows whether Redis takes writes.

# The queue.
TICKETS = f"{PREFIX}tickets"  # Stream of calls that wait for a worker.
WORKER_ALIVE = f"{PREFIX}worker-alive"  # Lapses when no worker takes calls.
FLEET = f"{PREFIX}fleet"  # Channel that every process hears.


def inbox(process: str) -> str:
    return f"{PREFIX}inbox:{process}"


# The ledger.
LEDGER_EPOCH = f"{PREFIX}ledger-epoch"  # Changes when Redis has lost its data.
EDIT = TenantKey("edit")  # By a result's place in the chain.
RESULT = TenantKey("result")  # From a result's own digest to its latest edit.
FIRST_EDIT = TenantKey("first-edit")  # From a result's own digest to its first entry; empty if that was no edit.


def ledger_witness(name: str) -> str:
    """How often one worker has been to the ledger."""
    return f"{PREFIX}ledger-witness:{name}"


# Conversations.
TRAIL = TenantKey("trail")  # By the end of the chain.
LINK = TenantKey("link")  # From a history's last two blocks to its trail.
TOOLS = TenantKey("tools")
TOOL_ORDER = TenantKey("tool-order")  # By the tools' names.
MEND = TenantKey("mend")  # How a call's system prompt was sent, by the digest of its messages.
SYSTEM = TenantKey("system")  # A system prompt as it first was, by its digest.
REASONING = TenantKey("reasoning")
LESSON = TenantKey("lesson")  # What a target's refusals showed: by target, and by target and conversation.
ORIGIN = TenantKey("origin")  # By a reply's id.

# What providers hold, and for how long it is needed.
HEAD = TenantKey("head")  # Until when a head is warm.
LEAD = TenantKey("lead")  # A shared prefix that some call is writing.
SIGHTED = TenantKey("sighted")  # A prefix that a recent call had.
TALLY = TenantKey("tally")  # By head: how many of its prefixes were sent, and how many came back.
AWAITED = TenantKey("awaited")  # Sorted set of young conversations, by when they count as over.
WAITING = TenantKey("waiting")  # Sorted set of the gaps that have not ended.
GAPS = TenantKey("gaps")  # A week's histogram of those that have.

# Limits.
RATE = TenantKey("rate")
BUDGET = TenantKey("budget")
REFUSAL = TenantKey("refusal")  # The latest call that a limit turned down, by the id of its client key.
BUDGET_ALERTS = f"{PREFIX}budget-alerts"  # Held by the one worker that is sending them.

# Client keys that were made while running.
CLIENT_KEYS = f"{PREFIX}client-keys"  # Hash, by id.
CLIENT_KEYS_REVISION = f"{PREFIX}client-keys-revision"  # Changes with each of those.
OWN_COOLDOWN = TenantKey("cooldown")  # A target that has failed this tenant, and may serve others.


def settled(hold: str) -> str:
    """A hold on budgets that has lately been released, and its call charged."""
    return f"{PREFIX}settled:{hold}"


def cooldown(target: str) -> str:
    return f"{PREFIX}cooldown:{target}"


def headroom(target: str) -> str:
    return f"{PREFIX}headroom:{target}"


# Batches.
BATCH_JOBS = f"{PREFIX}batch:jobs"  # arq's queue.
BATCH_LIST = TenantKey("batch-list")  # Sorted set of ids, by their prefix.
BATCH_RATE = TenantKey("batch-rate")
BATCH_BYTES = f"{PREFIX}batch:bytes"  # Hash: the size of each key that holds a file, items or results.
BATCH_TENANT_BYTES = f"{PREFIX}batch:tenant-bytes"  # Hash: the sum of those, by tenant.


def batch_part(tenant: str, part: str, name: str) -> str:
    return TenantKey(f"batch-{part}")(tenant, name)


# Usage.
USAGE = f"{PREFIX}usage"  # Stream of usage records.
ATTEMPTS = f"{PREFIX}attempts"  # Hash: an estimated record of each attempt under way, by `METER:ID`.
UNSTORED = f"{PREFIX}usage-unstored"  # Stream of the records that are counted, and wait for the database.
QUESTIONS = f"{PREFIX}usage-questions"  # Channel that aggregators with a database hear.
ROLLUPS = f"{PREFIX}rollup:"  # Prefix of all that follow.
ROLLUP_REVISION = f"{ROLLUPS}revision"  # Changes with every commit.
COUNTED = f"{ROLLUPS}counted"  # Sorted set of the ids of recent records, by when they were counted.
UNREADABLE = f"{ROLLUPS}unreadable"  # List of the latest entries that were no record.


def meter_alive(meter: str) -> str:
    return f"{PREFIX}meter-alive:{meter}"


def reaped(attempt: str) -> str:
    """An attempt that was metered as an estimate, since its worker seemed dead."""
    return f"{PREFIX}reaped:{attempt}"


def rollup_table(scope: str, day: date, group: str) -> str:
    """Hash of `Totals`, by the key of the row."""
    return f"{ROLLUPS}{day}:{scope}:by-{group}"


def rollup_misses(scope: str, day: date) -> str:
    """Sorted set of `StoredAttempt`s, by what their miss cost."""
    return f"{ROLLUPS}{day}:{scope}:misses"


def rollup_calls(day: date, conversation: str) -> str:
    """List of `StoredAttempt`s, for as long as the conversation has a row in its tenant's table."""
    return f"{ROLLUPS}calls:{day}:{conversation}"
