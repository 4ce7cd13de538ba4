"""Which of a call's prefixes other calls may be about to write too."""

from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan


def shared_prefixes(call: Call, plan: Plan) -> list[bytes]:
    """The large, cold prefixes that this call will write and that parallel calls could read, shortest first."""
    source = plan.source
    provider = plan.target.provider
    if call.envelope.action or call.warmth(plan.target, source.toolset):
        return []
    writes_all = provider.automatic_cache and not provider.markers
    ends = [(source.head, plan.unmarked.head), (len(source.blocks) - 1, len(plan.unmarked.blocks) - 1)]
    ends.append((len(source.blocks), len(plan.unmarked.blocks)))
    prefixes = []
    covered = source.size(source.head) if plan.target.id in call.snapshot.heads else 0
    for end, sent_end in ends:
        is_written = writes_all or sent_end - 1 in plan.places
        if is_written and end >= source.head and source.size(end) - covered >= max(1, provider.min_prefix_tokens):
            prefixes.append(source.prefix(end))
            covered = source.size(end)
    return prefixes
