"""What a worker knows of a tenant's pauses, as many conversations come back from one."""

from types import SimpleNamespace

from workers.state.gap_log import GapLog

PAUSE = 1200


def figures(gaps):
    waits = gaps["answer"]
    return [(waits.returns_after(seconds), waits.silent_for(seconds)) for seconds in (0, 300, 1100, 1500)]


async def paused(bench, conversations):
    """A log that was just read, and the trails of the conversations that wait."""
    log = GapLog(bench.store, lambda: bench.now, fresh_seconds=30)
    trails = [SimpleNamespace(ending="answer", at=bench.now + n / 7, end=b"%d" % n) for n in range(conversations)]
    for trail in trails:
        log.begin("team", trail)
    bench.now += PAUSE
    await log.of("team")
    return log, trails


async def test_calls_after_a_long_pause_count_it_without_reading_every_other(bench, monkeypatch):
    log, trails = await paused(bench, 50)

    with monkeypatch.context() as patch:
        patch.delattr(bench.store, "ask")
        for trail in trails[:20]:
            bench.now += 1
            log.end("team", trail)
            known = await log.of("team")

    stored = await GapLog(bench.store, lambda: bench.now, fresh_seconds=30).of("team")
    assert figures(known) == figures(stored) == [(20, 30), (20, 30), (20, 30), (0, 0)]


async def test_a_fork_after_a_long_pause_does_not_count_it_twice(bench):
    log, trails = await paused(bench, 3)

    log.end("team", trails[1])
    log.end("team", trails[1])

    assert figures(await log.of("team"))[0] == (1, 2)
