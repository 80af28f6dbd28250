from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from newsrank.core.ragged import Ragged
from newsrank.core.time import DAY, HOUR, MINUTE, NEVER, SECOND
from newsrank.data.events import CLICK, PAGEVIEW, SHOWN, Events
from newsrank.signals.kernels import CLICKS, READS
from newsrank.signals.replay import Replay
from newsrank.signals.state import Observed, Signals

START = 19_000 * DAY
event_lists = st.lists(
    st.tuples(
        st.integers(0, 200).map(lambda n: START + n * 10 * MINUTE),
        st.integers(-1, 2),
        st.integers(0, 3),
        st.integers(0, 2),
    ),
    max_size=60,
)


def fed(rows, signals=None):
    signals = signals or Signals()
    signals.feed(Events.of(*np.array(rows, np.int64).reshape(-1, 4).T))
    return signals


def seen(signals, time=START + 2 * DAY, readers=range(-1, 3)):
    return signals.observe(
        np.full(len(readers), time), np.array(readers), Ragged.of([range(4)] * len(readers))
    )


def test_a_read_decays_and_waits_for_the_delay_but_not_for_its_own_reader():
    signals = fed([(START, 0, 1, CLICK)])
    now, soon = (Observed(seen(signals, START + wait, [0])) for wait in (0, 30 * SECOND))
    assert (now.own("read")[1], soon.own("read")[1], soon.count(READS).sum()) == (0, 1, 0)
    assert Observed(seen(signals, START + HOUR + MINUTE, [0])).count(READS)[1, 2] == pytest.approx(
        0.5
    )


def test_a_click_with_its_pageview_and_a_thousand_repeats_are_one_read():
    once = Observed(seen(fed([(START, 0, 1, CLICK)])))
    often = Observed(
        seen(fed([(START + n * SECOND, 0, 1, (CLICK, PAGEVIEW)[n % 2]) for n in range(1000)]))
    )
    assert (once.count(READS) == often.count(READS)).all() and (
        once.count(CLICKS) == often.count(CLICKS)
    ).all()


@given(event_lists, st.randoms())
def test_order_lateness_and_restoring_change_nothing(rows, random):
    signals = Signals()
    for row in random.sample(rows, len(rows)):
        fed([row], signals).advance(START + random.randrange(2 * DAY))
        signals = Signals.restore(signals.arrays()) if random.random() < 0.2 else signals
    np.testing.assert_allclose(seen(signals), seen(fed(sorted(rows))), rtol=1e-4, atol=1e-6)


@given(event_lists)
def test_erasing_a_reader_takes_back_their_counts(rows):
    signals = fed(sorted(rows))
    signals.advance(START + DAY)
    signals.erase(1)
    expected = seen(fed(sorted(row for row in rows if row[1] != 1)))
    np.testing.assert_allclose(
        *(x[:, :40] for x in (seen(signals), expected)), rtol=1e-4, atol=1e-6
    )  # ages stay


def test_bulk_replay_equals_feeding_the_events_one_by_one(simulated):
    data = replace(simulated, splits={"train": simulated.splits["train"].take(np.arange(80))})
    split, signals = (
        data.splits["train"].take(data.splits["train"].by_time),
        Replay(data, Signals()).signals,
    )
    bulk = (
        Replay(data, Signals())
        .reach(split.time[0], split.time[-1])
        .observe(split.time, split.user, split.candidates)
    )
    events, done, singly = Events.merge(*Replay(data, Signals()).batches(NEVER)), 0, []
    for row in range(len(split)):
        while events.time[done] < split.time[row]:
            signals.feed(events.take([done]))
            done += 1
        singly.append(
            signals.observe(
                split.time[[row]], split.user[[row]], split.candidates.take(np.array([row]))
            )
        )
    np.testing.assert_allclose(np.concatenate(singly), bulk, rtol=1e-5)


def test_the_state_is_bounded():
    signals, sizes = Signals(), []
    for day in range(40):
        fed(
            [(START + day * DAY + n * MINUTE, n % 50, n % 4, SHOWN) for n in range(1000)], signals
        ).advance(START + (day + 1) * DAY)
        sizes.append(sum(array.nbytes for array in signals.arrays().values()))
    assert sizes[-1] == sizes[10]
