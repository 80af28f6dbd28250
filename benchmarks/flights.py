"""How often simulated flights with daily looks raise a false alarm, cover a planted gain, and find it."""

import json

import numpy as np

from newsrank.serving.flights.statistics import Rate, gain, readers_needed

DAYS = 14


def flight(rng, readers, planted):
    """Yields each day's two rates. A few readers click a hundred times as much as most, and each keeps coming back."""
    keenness, arrival = (
        rng.lognormal(-3.2, 1.3, (2, readers // 2)),
        rng.integers(DAYS, size=(2, readers // 2)),
    )
    clicks = np.zeros(keenness.shape)
    for day in range(DAYS):
        here = arrival <= day
        clicks += rng.poisson(keenness * here * [[1], [1 + planted]])
        yield [Rate.of(clicks[arm, here[arm]]) for arm in range(2)]


def intervals(rng, readers, planted):
    looks = (gain(*rates) for rates in flight(rng, readers, planted))
    return np.array([(look.low, look.high) for look in looks if look.low is not None])


def measure(flights, planted=0.08):
    rng = np.random.default_rng(0)
    alarms = [
        ((x[:, 0] > 0) | (x[:, 1] < 0)).any()
        for x in (intervals(rng, 6000, 0) for _ in range(flights))
    ]
    covered, found, sizes = [], [], []
    for _ in range(flights // 4):
        *_, pilot = flight(rng, 20_000, 0)
        sizes.append(readers_needed(*pilot, planted))
        looks = intervals(rng, sizes[-1], planted)
        covered.append(((looks[:, 0] <= planted) & (planted <= looks[:, 1])).all())
        found.append((looks[:, 0] > 0).any())
    shares = {
        "false_alarms": alarms,
        "covered_at_every_look": covered,
        "found": found,
        "readers_estimated": sizes,
    }
    return {name: float(np.mean(values)) for name, values in shares.items()}


if __name__ == "__main__":
    print(json.dumps(measure(2000)))
