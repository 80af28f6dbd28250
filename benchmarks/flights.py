"""How often simulated flights, looked at daily, raise a false alarm, cover a gain, and find it."""

import json

import numpy as np

from newsrank.serving.flights.statistics import Rate, gain, readers_needed

DAYS = 14
READERS_WITHOUT_GAIN = 6000
PILOT_READERS = 20_000


def daily_rates(rng, readers, planted_gain):
    """Yields each day's rates, of the control and of the treatment.

    A few readers click a hundred times as much as most, and each keeps coming back.
    """
    shape = (2, readers // 2)  # [arm, reader]
    keenness = rng.lognormal(-3.2, 1.3, shape)
    first_day = rng.integers(DAYS, size=shape)
    effect = np.array([[1], [1 + planted_gain]])
    clicks = np.zeros(shape)
    for day in range(DAYS):
        has_come = first_day <= day
        clicks += rng.poisson(keenness * has_come * effect)
        yield [Rate.of(clicks[arm, has_come[arm]]) for arm in range(2)]


def daily_intervals(rng, readers, planted_gain):
    """Of the days that have one."""
    gains = [gain(control, arm) for control, arm in daily_rates(rng, readers, planted_gain)]
    return [each for each in gains if each.low is not None]


def measure(flights, planted_gain=0.08):
    rng = np.random.default_rng(0)
    false_alarms = []
    for _ in range(flights):
        looks = daily_intervals(rng, READERS_WITHOUT_GAIN, 0)
        false_alarms.append(any(look.low > 0 or look.high < 0 for look in looks))

    # These flights are as large as the report of a pilot says they should be.
    covered = []
    found = []
    sizes = []
    for _ in range(flights // 4):
        control, arm = list(daily_rates(rng, PILOT_READERS, 0))[-1]
        size = readers_needed(control, arm, planted_gain)
        looks = daily_intervals(rng, size, planted_gain)
        covered.append(all(look.low <= planted_gain <= look.high for look in looks))
        found.append(any(look.low > 0 for look in looks))
        sizes.append(size)
    return {
        "false_alarms": float(np.mean(false_alarms)),
        "covered_at_every_look": float(np.mean(covered)),
        "found": float(np.mean(found)),
        "readers_estimated": float(np.mean(sizes)),
    }


if __name__ == "__main__":
    print(json.dumps(measure(2000)))
