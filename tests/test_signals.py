import subprocess
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from newsrank.core.ragged import Ragged
from newsrank.core.time import DAY, HOUR, MINUTE, NEVER, SECOND
from newsrank.data.events import ANONYMOUS, CLICK, PAGEVIEW, SHOWN, Events
from newsrank.signals.columns import HALF_LIVES, Column, Counter, Observed
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals

START = 19_000 * DAY
READERS = (ANONYMOUS, 0, 1, 2)
ARTICLES = (0, 1, 2, 3)


class Event(NamedTuple):
    time: int
    reader: int
    article: int
    kind: int


random_events = st.builds(
    Event,
    time=st.integers(0, 200).map(lambda step: START + step * 10 * MINUTE),
    reader=st.sampled_from(READERS),
    article=st.sampled_from(ARTICLES),
    kind=st.sampled_from([SHOWN, CLICK, PAGEVIEW]),
)
event_lists = st.lists(random_events, max_size=60)


def feed(signals, events):
    columns = np.array(events, np.int64).reshape(-1, len(Event._fields)).T
    signals.feed(Events.of(*columns))


def signals_after(events):
    signals = Signals()
    feed(signals, events)
    return signals


def observe(signals, time=START + 2 * DAY, readers=READERS):
    """Every article, for each reader in turn."""
    times = np.full(len(readers), time)
    candidates = Ragged.of([ARTICLES] * len(readers))
    return Observed(signals.observe(times, np.array(readers), candidates))


def test_a_read_decays_and_waits_for_the_delay_but_not_for_its_own_reader():
    signals = signals_after([Event(START, reader=0, article=1, kind=CLICK)])

    at_once = observe(signals, START, readers=[0])
    assert at_once[Column.READ][1] == 0

    within_the_delay = observe(signals, START + 30 * SECOND, readers=[0])
    assert within_the_delay[Column.READ][1] == 1
    assert within_the_delay.count(Counter.READS).sum() == 0

    an_hour_after_the_delay = observe(signals, START + HOUR + MINUTE, readers=[0])
    reads = an_hour_after_the_delay.count(Counter.READS)
    assert reads[1, HALF_LIVES.index(1)] == pytest.approx(0.5)


def test_each_column_holds_what_its_name_says():
    now = START + 10 * HOUR
    signals = signals_after(
        [
            Event(now - 10 * HOUR, reader=1, article=0, kind=SHOWN),
            Event(now - 6 * HOUR, reader=1, article=1, kind=SHOWN),
            Event(now - 5 * HOUR, reader=0, article=0, kind=SHOWN),
            Event(now - 4 * HOUR, reader=0, article=2, kind=PAGEVIEW),
            Event(now - 3 * HOUR, reader=0, article=1, kind=CLICK),
            Event(now - 24 * MINUTE, reader=0, article=0, kind=SHOWN),
            Event(now - 12 * MINUTE, reader=0, article=0, kind=SHOWN),
        ]
    )
    never = 72  # the hours that a log remembers
    by_article = {
        Column.AGE: [10, 6, 4, 0],
        Column.TIMES_SHOWN: [3, 0, 0, 0],
        Column.TIMES_SHOWN_IN_VISIT: [2, 0, 0, 0],
        Column.HOURS_SINCE_SHOWN: [0.2, never, never, never],
        Column.READ: [0, 1, 1, 0],
        Column.READS_SINCE_BIRTH: [2, 2, 2, 0],
        Column.AGE_OF_LAST_READ: [6] * 4,
        Column.HOURS_SINCE_EVENT: [0.2] * 4,
        Column.HOURS_SINCE_VISIT: [3] * 4,
        Column.HAS_MARKET: [0] * 4,
    }
    observed = observe(signals, now, readers=[0])
    for column in Column:
        assert observed[column] == pytest.approx(by_article[column]), column.name


def test_a_click_with_its_pageview_and_a_thousand_repeats_are_one_read():
    repeats = [
        Event(START + i * SECOND, reader=0, article=1, kind=PAGEVIEW if i % 2 else CLICK)
        for i in range(1000)
    ]
    once = observe(signals_after(repeats[:1]))
    often = observe(signals_after(repeats))
    for counter in Counter.READS, Counter.CLICKS:
        np.testing.assert_array_equal(often.count(counter), once.count(counter))


@given(event_lists, st.randoms())
def test_order_lateness_and_restoring_change_nothing(events, random):
    signals = Signals()
    for event in random.sample(events, len(events)):
        feed(signals, [event])
        signals.advance(START + random.randrange(2 * DAY))
        if random.random() < 0.2:
            signals = Signals.restore(signals.arrays())
    in_order = signals_after(sorted(events))
    np.testing.assert_allclose(
        observe(signals).table, observe(in_order).table, rtol=1e-4, atol=1e-6
    )


@given(event_lists)
def test_erasing_a_reader_takes_back_their_counts(events):
    signals = signals_after(sorted(events))
    signals.advance(START + DAY)
    signals.erase(1)
    erased = observe(signals)
    expected = observe(signals_after(sorted(event for event in events if event.reader != 1)))
    for counter in Counter:  # the ages stay
        for part in Observed.count, Observed.total:
            np.testing.assert_allclose(
                part(erased, counter), part(expected, counter), rtol=1e-4, atol=1e-6
            )


def test_bulk_replay_equals_feeding_the_events_one_by_one(simulated):
    some = simulated.splits["train"].take(np.arange(80))
    data = replace(simulated, splits={"train": some})
    split = some.take(some.by_time)

    replayed = Replay(data, Signals()).reach(split.time[0], split.time[-1])
    bulk = replayed.observe(split.time, split.user, split.candidates)

    signals = Signals()
    events = Events.merge(*Replay(data, signals).batches(NEVER))  # which feeds none of them
    fed = 0
    one_by_one = []
    for row in range(len(split)):
        while events.time[fed] < split.time[row]:
            signals.feed(events.take([fed]))
            fed += 1
        request = split.take(np.array([row]))
        one_by_one.append(signals.observe(request.time, request.user, request.candidates))
    np.testing.assert_allclose(np.concatenate(one_by_one), bulk, rtol=1e-5)


def test_the_state_is_bounded():
    signals = Signals()
    sizes = []
    for day in range(40):
        midnight = START + day * DAY
        feed(signals, [Event(midnight + i * MINUTE, i % 50, i % 4, SHOWN) for i in range(1000)])
        signals.advance(midnight + DAY)
        sizes.append(sum(array.nbytes for array in signals.arrays().values()))
    assert sizes[-1] == sizes[10]


KERNEL = """
from newsrank.signals.compiling import kernel
from package.between import COLUMN

@kernel()
def column():
    return COLUMN
"""
CALL_KERNEL = """
from package.kernels import column
print(column(), "cached" if column.stats.cache_hits else "compiled")
"""


def test_a_kernel_is_cached_until_a_module_that_it_depends_on_changes(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "kernels.py").write_text(KERNEL)
    (package / "between.py").write_text("from package.columns import COLUMN")

    def run_with(column):
        (package / "columns.py").write_text(f"COLUMN = {column}")
        command = [sys.executable, "-c", CALL_KERNEL]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    assert run_with(column=1) == "1 compiled"
    assert run_with(column=1) == "1 cached"
    assert run_with(column=22) == "22 compiled"
