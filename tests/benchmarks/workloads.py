"""The data and models that the benchmarks time."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tramdag_sm import Colr, Polr, TramDAG, datasets

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"

BIRTHWT = "bwt ~ age + lwt + smoke"
WAGES = "wage ~ education + experience + I(experience**2) + ethnicity"
VACA = ["x1 ~ 1", "x2 ~ x1", "x3 ~ x1 + x2"]


def terms(covariates=10):
    return " + ".join(f"x{j}" for j in range(covariates))


def wide(n, covariates=10):
    """Standard normal covariates and a continuous outcome ``y``.

    Built in blocks, so that making the frame does not set the process's peak memory.
    """
    random = np.random.default_rng(0)
    beta = np.linspace(-0.5, 0.5, covariates)
    values = np.empty((covariates + 1, n))
    for start in range(0, n, 20_000):
        block = values[:, start : start + 20_000]
        block[:-1] = random.normal(size=block[:-1].shape)
        z = random.logistic(size=block.shape[1]) - beta @ block[:-1]
        block[-1] = _outcome(z)
    return pd.DataFrame(values.T, columns=[*terms(covariates).split(" + "), "y"], copy=False)


def wide_ordinal(n):
    """The wide workload with six levels: -z cut at -2, -1, 0, 1 and 2."""
    df = wide(n)
    return df.assign(y=np.digitize(-df.y, _outcome(np.arange(-2, 3))))


def wide_censored(n):
    """The wide workload as a positive ``duration``, right-censored and interval-censored."""
    df = wide(n)
    random = np.random.default_rng(1)
    duration = np.exp(df.pop("y") / 4)
    follow_up = np.exp(random.normal(0.4, 0.6, n))
    return df.assign(
        duration=duration,
        time=np.minimum(duration, follow_up),
        event=(duration <= follow_up).astype(int),
        lower=duration * np.exp(-random.uniform(0.01, 0.3, n)),
        upper=duration * np.exp(random.uniform(0.01, 0.3, n)),
    )


def wide_with_factor(n, levels):
    """The wide workload with a categorical ``g`` that shifts the outcome."""
    df = wide(n)
    random = np.random.default_rng(1)
    codes = random.integers(levels, size=n)
    return df.assign(y=df.y + random.normal(0, 0.5, levels)[codes], g=pd.Categorical(codes))


def ladder(n, nodes):
    """A frame and its formulas, in which each node has the two before it as parents."""
    random = np.random.default_rng(0)
    columns, formulas = {}, []
    for node in range(nodes):
        parents = list(columns)[-2:]
        columns[f"v{node}"] = random.logistic(size=n) + sum(0.4 * columns[p] for p in parents)
        formulas.append(f"v{node} ~ {' + '.join(parents) or 1}")
    return pd.DataFrame(columns), formulas


def vaca():
    return datasets.vaca(1000, rng=42)


def stroke():
    return _published("tramdag/magic-mrclean/ls/obs.csv", datasets.stroke(1275, rng=0))


def stroke_trial():
    return _published("tramdag/magic-mrclean/ls/rct.csv", datasets.stroke(500, trial=True, rng=1))


def stroke_dag():
    return TramDAG(
        [
            Colr("Age ~ 1"),
            Polr("mRS_pre ~ Age"),
            Colr("NIHSSa ~ Age + C(mRS_pre)"),
            Polr("T ~ Age + C(mRS_pre) + NIHSSa"),
            Polr("mRS_3m ~ Age + C(mRS_pre) + NIHSSa + T"),
        ]
    )


def triangle_sin():
    """Training rows, and held-out rows from the same equations."""
    train = _published("tramdag/triangle/sin/obs.csv", datasets.triangle(5000, "sin", rng=0))
    return train, datasets.triangle(20_000, "sin", rng=1)


def carefl():
    """Training rows, and held-out rows from the same equations."""
    train = _published("tramdag/carefl/obs.csv", datasets.carefl(5000, rng=0))
    return train, datasets.carefl(20_000, rng=1)


def wages():
    """The CPS 1988 wages (28,155 rows, 5,970 values), or a stand-in of about that size."""
    random = np.random.default_rng(0)
    df = datasets.cps1985().sample(28_155, replace=True, random_state=random, ignore_index=True)
    wage = 40 * df.wage * random.lognormal(0, 0.3, len(df))
    return _published("cps1988.csv", df.assign(wage=(wage / 0.15).round() * 0.15))


def in_r(code, data, package):
    """Return what R's ``code`` prints, with ``data`` as ``d``."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        data.to_csv(file.name, index=False)
        program = f'suppressMessages(library({package})); d <- read.csv("{file.name}"); {code}'
        return subprocess.run(
            ["Rscript", "-e", program], capture_output=True, check=True, text=True
        ).stdout


def _outcome(z):
    return z + 0.3 * np.sinh(z / 2)


def _published(name, stand_in):
    if (SHARED / name).exists():
        return pd.read_csv(SHARED / name)
    print(f"Simulated rows stand in for {name}, which is not in ../shared/data.\n")
    return stand_in
