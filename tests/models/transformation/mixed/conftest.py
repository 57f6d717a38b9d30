import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def data():
    """Twenty groups ``g`` of twelve rows. Within them lie ``h``, and ``c`` crosses both."""
    rng, n = np.random.default_rng(0), 240
    g, h, c = np.arange(n) // 12, np.arange(n) // 4, rng.integers(8, size=n)
    x, u, z = rng.normal(2, 1, n), rng.uniform(size=n), rng.normal(size=20)[g]
    t = 1 * (x - 2 + rng.logistic(size=n) > 0)
    effects = rng.normal(0, 1.3, 20)[g] + rng.normal(0, 0.9, 20)[g] * (x - 1.5)
    effects += rng.normal(size=60)[h] + rng.normal(size=8)[c]
    latent = x - 2 + t + z / 2 + effects + rng.logistic(size=n)
    y, ends = np.exp(latent / 5), rng.exponential(4, n)
    columns = {"g": g, "h": h, "c": c, "x": x, "u": u, "z": z, "t": t, "y": y}
    columns |= {"s": rng.choice(["a", "b"], n), "k": np.digitize(latent, [-1, 1, 3])}
    columns |= {"b": 1 * (latent > 1), "time": np.minimum(y, ends), "event": y < ends}
    columns |= {"start": np.minimum(y, ends) * rng.uniform(-0.5, 0.6, n).clip(0)}
    columns |= {"lower": np.floor(2 * y) / 2, "upper": np.floor(2 * y + 1) / 2}
    columns |= {"w": rng.integers(1, 4, n), "by_group": rng.integers(1, 4, 20)[g]}
    return pd.DataFrame(columns).sample(frac=1, random_state=0)
