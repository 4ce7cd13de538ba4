import pytest

from workers.pipeline.cache.gaps import Waits, bucket
from workers.pipeline.cache.lifetimes import CostForecast
from workers.pipeline.target import USUAL_RATIOS

DAY = 86400


def forecast(gaps, ending="tool-call", over=0, read=0.1, keeps_warm=False, long=3600, speed=1):
    """`gaps` counts the waits by their seconds, and `over` the conversations that never came back."""
    waits = Waits({bucket(seconds / speed): count for seconds, count in gaps.items()}, [DAY / speed] * over)
    seen = {"tool-call": Waits({}), "answer": Waits({}), "one-off": Waits({})} | {ending: waits}
    return CostForecast(seen, USUAL_RATIOS._replace(read=read), 300 / speed, long and long / speed, 1, keeps_warm)


@pytest.mark.parametrize(
    ("gaps", "over", "long"),
    [
        ({}, 0, False),
        ({10: 60}, 0, False),
        ({10: 1000}, 0, False),
        ({10: 950, 900: 50}, 0, True),
        ({10: 988, 900: 12}, 0, True),  # One rewrite in a long session costs more than the dearer writes.
        ({10: 950, 9000: 50}, 0, False),  # Longer than either lifetime.
        ({10: 95, 900: 5}, 100, False),  # Conversations here end after two calls.
    ],
)
def test_the_long_lifetime_is_chosen_only_where_gaps_show_that_it_pays(gaps, over, long):
    assert forecast(gaps, over=over).pays_to_write_long() == long


@pytest.mark.parametrize(("read", "keeps_warm", "long"), [(0.05, False, True), (0.05, True, False), (0.25, True, True)])
def test_pings_take_the_place_of_the_long_lifetime_only_where_reads_are_cheap(read, keeps_warm, long):
    seen = forecast({10: 1900, 700: 100}, over=10, read=read, keeps_warm=keeps_warm)

    assert seen.pays_to_write_long() == long


def test_a_new_tenant_is_expected_to_pause_as_people_do_and_longer_after_an_answer():
    new = forecast({}, read=0.05)

    assert 0 < new.pings("tool-call", 300) < new.pings("answer", 300)


def test_cheaper_reads_buy_more_pings():
    counts = [forecast({}, read=read).pings("answer", 300) for read in (0.5, 0.1, 0.025)]

    assert 0 == counts[0] < counts[1] < counts[2]


def test_a_program_whose_conversations_just_end_soon_gets_no_pings():
    assert forecast({5: 30}, "answer", over=3).pings("answer", 300) == 0


def test_a_one_off_gets_no_ping_until_some_have_come_back():
    assert forecast({}).pings("one-off", 300) == 0
    assert forecast({400: 20}, "one-off", over=5).pings("one-off", 300) > 0


def test_pings_never_cost_more_than_a_rewrite():
    returns_late = forecast({3400: 1000}, "answer", long=None)

    assert [done for done in range(30) if returns_late.pings("answer", 300, done)][-1] == 11


def test_no_ping_holds_a_conversation_at_five_minutes_when_an_hour_is_cheaper():
    assert forecast({700: 100}, over=1, keeps_warm=True).pings("tool-call", 300) == 0
    assert forecast({10: 9000, 700: 100}, over=100, keeps_warm=True).pings("tool-call", 300) >= 2


def test_the_choices_are_the_same_on_a_faster_clock():
    gaps = {10: 300, 420: 6, 1000: 3}
    real = forecast(gaps, over=2)
    fast = forecast(gaps, over=2, speed=128)

    assert fast.pings("tool-call", fast.short) == real.pings("tool-call", real.short) > 0
