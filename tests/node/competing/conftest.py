import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def cohort():
    """Make rows with three causes, a confounded treatment and a mediator."""

    def rows(seed=0, n=400):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=n)
        t = 1 * (rng.logistic(size=n) < x / 2)
        m = t + rng.normal(size=n)
        shifts = np.array([0.4 * x + 0.5 * t, 0.4 * m - 0.5, -0.3 * x - 0.7])
        times = rng.weibull([[1.5], [1.0], [0.8]], (3, n)) * np.exp(-shifts)
        end = rng.uniform(0.3, 4, n)
        columns = {"x": x, "t": t, "m": m, "g": rng.integers(3, size=n), "id": range(n)}
        cause = (times.argmin(axis=0) + 1) * (times.min(axis=0) < end)
        return pd.DataFrame(columns | {"time": np.minimum(times.min(axis=0), end), "cause": cause})

    return rows
