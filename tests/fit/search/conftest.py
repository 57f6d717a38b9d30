import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tramdag_sm import Lm


def simulate(n, seed):
    """Six numbers and a factor. The treatment and the shift share an interaction."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(n, 6)), columns=list("abcdef"))
    rows["g"] = random.choice(["north", "south", "west"], n)
    shift = 1.5 * rows.a * rows.b + 2 * np.abs(rows.c) + 1.5 * (rows.g == "west") - 2
    rows["t"] = 1 * (random.random(n) < expit(1.2 * rows.a * rows.b))
    return rows, shift.to_numpy(), random


@pytest.fixture(scope="session")
def design():
    return simulate


@pytest.fixture(scope="session")
def cohort():
    rows, shift, random = simulate(1500, 0)
    return rows.assign(y=shift + rows.t * (1 + 2 * (rows.d > 0)) + random.normal(size=len(rows)))


@pytest.fixture(scope="session")
def fitted(cohort):
    return Lm("y ~ t + cs(.) + cs(., by=t)", cohort).fit()
