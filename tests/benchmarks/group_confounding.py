"""Effects of a mixed model whose groups confound the treatment: the default beside the model's own.

python tests/benchmarks/group_confounding.py [data sets] [part of a name]

A group's effect on the treatment has a correlation of 0.8 with that on the outcome and with a
covariate, unless the name says otherwise. The truth comes from four million draws.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from timing import print_table

from tramdag_sm import Colr, Coxph, Lm, Polr

SETS = int(sys.argv[1]) if len(sys.argv) > 1 else 500
MODELS = {"normal": Lm, "skewed": Colr, "binary": Polr, "censored": Coxph}
SEEN = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(z / 4),
    "binary": lambda z: 1.0 * (z > 0),
    "censored": np.exp,
}


class Design(NamedTuple):
    outcome: str
    groups: int
    size: int
    #: The standard deviation of the groups' log odds of treatment, or of their doses.
    spread: float = 1.5
    correlation: float = 0.8
    is_dose: bool = False
    #: What the last row's outcome adds to the log odds of treatment.
    feedback: float = 0.0
    slope_sd: float = 0.0
    #: Whether a random third of the groups gets a third arm, whose effect is asked for.
    has_whole_arm: bool = False


DESIGNS = {
    "Normal, 300 pairs": Design("normal", 300, 2),
    "Normal, 100 groups of 6": Design("normal", 100, 6),
    "Normal, 8 groups of 75": Design("normal", 8, 75),
    "Skewed, 100 groups of 6": Design("skewed", 100, 6),
    "Binary, 600 pairs": Design("binary", 600, 2),
    "Binary, 200 groups of 6": Design("binary", 200, 6),
    "Censored, 100 groups of 6": Design("censored", 100, 6),
    "A dose, 300 pairs": Design("normal", 300, 2, 0.7, is_dose=True),
    "A random slope, 100 groups of 6": Design("normal", 100, 6, slope_sd=0.5),
    "An arm of whole groups, 100 groups of 6": Design("normal", 100, 6, has_whole_arm=True),
    **{f"Weak ({s}), 300 pairs": Design("normal", 300, 2, s) for s in (0.3, 0.7)},
    "Unconfounded, 300 pairs": Design("normal", 300, 2, correlation=0.0),
    **{f"Weak ({s}), 100 groups of 6": Design("normal", 100, 6, s) for s in (0.4, 0.8)},
    "Feedback alone, 100 groups of 6": Design("normal", 100, 6, 0.0, 0.0, feedback=0.7),
}


def draw(design, rng):
    """Return the rows, and each row's effect."""
    shape, r = (design.size, design.groups), design.correlation
    own, other, slope = rng.normal(size=(3, design.groups))
    effect = r * own + np.sqrt(1 - r**2) * other
    x = rng.normal(size=shape) + r * own / 2
    noise = {"normal": rng.normal, "censored": rng.gumbel}.get(design.outcome, rng.logistic)
    sign = -1 if design.outcome == "censored" else 1  # proportional hazards need Gumbel's minimum
    untreated, gain = x / 2 + effect + sign * noise(size=shape), 0.5 + design.slope_sd * slope
    t, last = np.empty(shape), 0.0
    for k in range(design.size):
        lean = design.spread * own + (x[k] - r * own / 2) / 2 + design.feedback * last
        t[k] = lean + rng.normal(size=lean.size) if design.is_dose else rng.logistic(lean) > 0
        last = untreated[k] + gain * t[k]
    if design.has_whole_arm:
        t[:, ::3] = 2
    seen, is_censored = SEEN[design.outcome], design.outcome == "censored"
    asked = SEEN["binary"] if is_censored else seen
    y, end = seen(untreated + gain * t), rng.exponential(6, shape) if is_censored else np.inf
    columns = {"y": np.minimum(y, end), "d": y <= end, "t": t, "x": x, "g": np.indices(shape)[1]}
    rows = pd.DataFrame({name: column.ravel() for name, column in columns.items()})
    return rows, asked(untreated + gain * (1 + design.has_whole_arm)) - asked(untreated)


def study(design):
    rng, found = np.random.default_rng(0), []
    truth = draw(design._replace(groups=4_000_000 // design.size), rng)[1].mean()
    response, outcome = ("Surv(y, d)", "y > 1") if design.outcome == "censored" else ("y", "y")
    term, values = ("C(t)", (0, 2)) if design.has_whole_arm else ("t", (0, 1))
    formula = f"{response} ~ {term} + x + ({'t' if design.slope_sd else 1} | g)"
    for _ in range(SETS):
        res = MODELS[design.outcome](formula, draw(design, rng)[0]).fit()
        both = [res.effect(outcome, "t", values=values, estimator=k) for k in ("auto", "model")]
        cells = [
            (e.estimate / truth - 1, np.prod(np.subtract(e.conf_int(), truth)) < 0) for e in both
        ]
        found.append([*cells[0], *cells[1], both[0].estimate != both[1].estimate])
    means, errors = np.mean(found, axis=0), np.std(found, axis=0) / SETS**0.5
    return [f"{mean:.1%} ± {100 * error:.1f}" for mean, error in zip(means, errors, strict=True)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = [name for name in DESIGNS if "".join(sys.argv[2:]) in name]
    print_table(
        ([name, *study(DESIGNS[name])] for name in chosen),
        ["Design", "Bias", "Covers", "The model's bias", "Covers", "Adjusted"],
    )
