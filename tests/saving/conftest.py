import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def rows():
    random, n = np.random.default_rng(8), 300
    x, u, t = random.normal(size=n), random.uniform(1, 9, n), random.integers(0, 2, n)
    z = x + 0.5 * t + np.sin(u) + random.logistic(size=n)
    columns = {
        "x": x,
        "u": u,
        "t": t,
        "g": random.choice(list("abc"), n),
        "site": random.integers(0, 25, n),
        "w": random.integers(1, 4, n),
        "y": 50 + 5 * z,
        "time": np.exp(z / 3),
        "event": random.random(n) < 0.7,
        "zeros": np.maximum(z, 0),
        "count": random.poisson(np.exp(1 + x / 3)),
        "k": pd.cut(z, [-np.inf, -1.5, 0, 1.5, np.inf]),
        "rare": (z > 3) & (x > 1),
    }
    return pd.DataFrame(columns, [f"patient{k}" for k in random.permutation(n)])
