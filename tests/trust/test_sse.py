"""The event reader gives the same events however its input is cut."""

from hypothesis import given
from hypothesis import strategies as st

from shared.sse import Event, Reader

NOISE = st.lists(
    st.sampled_from(
        [b"\n", b"\r", b"\r\n", b"\n\n", b"data", b"data:", b"data: ", b"event: ", b":", b" ", b"\xff", b"x"]
    ),
    max_size=25,
).map(b"".join)
DATA = st.binary(max_size=12).map(lambda data: data.replace(b"\r", b"\n"))
EVENTS = st.lists(st.builds(Event, st.text("aé._ ", max_size=5), DATA), max_size=4)


def read(*pieces):
    reader = Reader()
    return [event for piece in pieces for event in reader.feed(piece)]


def cuts(data):
    yield [data[at : at + 1] for at in range(len(data))]
    yield from ([data[:at], b"", data[at:]] for at in range(len(data) + 1))


@given(EVENTS, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sampled_from([b"", b"\xef\xbb\xbf", b": hello\n\n", b"\n"]))
def test_events_come_back_whole_from_a_stream_cut_at_any_byte(events, line_end, opening):
    stream = (opening + b"".join(event.encode() for event in events)).replace(b"\n", line_end)

    for pieces in cuts(stream):
        assert read(*pieces) == events


@given(NOISE)
def test_noise_reads_the_same_however_it_is_cut(noise):
    events = read(noise)

    assert all(read(*pieces) == events for pieces in cuts(noise))
    assert read(*(event.encode() for event in events)) == events


def test_an_event_that_never_ends_is_not_given():
    assert read(b"data: 1\n\ndata: 2\n") == [Event("", b"1")]
