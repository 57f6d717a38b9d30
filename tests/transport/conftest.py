"""Targets with known answers."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special


def logistic(design, y):
    """Log joint density of a logistic regression under N(0, 100 I), with its Laplace fit."""
    dim = design.shape[1]

    def log_density(beta):
        eta = beta @ design.T
        log_normaliser = (np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))).sum(axis=1)
        prior = -(beta**2).sum(axis=1) / 200 - dim / 2 * np.log(200 * np.pi)
        return eta @ y - log_normaliser + prior

    mode = np.zeros(dim)
    for _ in range(30):
        p = special.expit(design @ mode)
        information = (design.T * (p * (1 - p))) @ design + np.eye(dim) / 100
        mode += np.linalg.solve(information, design.T @ (y - p) - mode / 100)
    return log_density, mode, np.linalg.inv(information)


@pytest.fixture(scope="session")
def posteriors(shared):
    """By name: (log density, mode, covariance) and the reference summary."""
    reference = json.loads((shared / "posteriors.json").read_text())
    found = {}
    for name, entry in reference.items():
        table = pd.read_csv(shared / "data" / entry["data"]).to_numpy(float)
        x, y = table[:, :-1], table[:, -1]
        if name == "german":
            x = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
        found[name] = logistic(np.c_[np.ones(len(x)), x], y), entry
    return found


@pytest.fixture(scope="session")
def banana():
    """x1 is standard normal and x2 is N(x1², 0.3²)."""
    return lambda x: -0.5 * x[:, 0] ** 2 - 0.5 * ((x[:, 1] - x[:, 0] ** 2) / 0.3) ** 2
