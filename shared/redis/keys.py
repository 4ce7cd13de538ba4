"""The fleet's Redis keys, and the form of a tenant's. The `1` in the prefix is the version of the stored format."""

PREFIX = "kedge:1:"

TICKETS = f"{PREFIX}tickets"  # Stream of calls that wait for a worker.
WORKER_ALIVE = f"{PREFIX}worker-alive"  # Lapses when no worker takes calls.
USAGE = f"{PREFIX}usage"  # Stream of usage records.
ROLLUPS = f"{PREFIX}rollup:"  # Prefix of what the aggregator writes.
BATCHES = f"{PREFIX}batch:"  # Prefix of batches, their files and their jobs.

FLEET = f"{PREFIX}fleet"  # Channel that every process hears.


def inbox(process: str) -> str:
    return f"{PREFIX}inbox:{process}"


def of_tenant(tenant: str, kind: str, name: str = "") -> str:
    """A tenant's own key. Tenant names hold no colon, so no name can reach another tenant's."""
    return f"{PREFIX}t:{tenant}:{kind}:{name}"


def cooldown(target: str) -> str:
    return f"{PREFIX}cooldown:{target}"
