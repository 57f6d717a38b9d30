import numpy as np
import pandas as pd
import pytest

from tramdag_sm import Colr, datasets


@pytest.fixture(scope="session")
def frame():
    """One latent variable, observed in every way that a node can take."""
    rng, n = np.random.default_rng(0), 150
    df = pd.DataFrame(
        {"x": rng.normal(3, 2, n), "w": rng.normal(size=n), "t": rng.integers(2, size=n)}
    )
    z = 0.5 * df.x - 1.5 - df.t + rng.logistic(size=n)
    df["y"] = np.exp(0.4 * z)
    df["k"], df["b"] = np.digitize(z, [-1.5, 0, 1.5]), 1 * (z > 0)
    df["zeros"] = np.maximum(z, 0)
    end = rng.uniform(0.5, 4, n)
    df["time"], df["event"] = np.minimum(df.y, end), 1 * (df.y <= end)
    df["start"] = df.time * rng.uniform(0, 0.8, n) * (rng.random(n) < 0.5)
    df["low"], df["high"] = (
        np.where(z < -2, -np.inf, np.floor(z)),
        np.where(z > 2, np.inf, np.ceil(z)),
    )
    df["count"], df["off"] = rng.integers(1, 4, n), rng.normal(1, 0.3, n)
    df["g"] = [f"g{k % 40}" for k in range(n)]
    return df


@pytest.fixture(scope="session")
def birthwt_posterior():
    return Colr("bwt ~ age + lwt + smoke", datasets.birthwt()).fit_bayes(rng=0)
