"""Laplace against DIRT as the proposal for a logistic posterior.

    python docs/examples/german_credit.py [file]

The file is the numeric version of the UCI Statlog German credit data (Hofmann, 1994): either
german.data-numeric, or a CSV with a header. The outcome is its last column. Without a file
the comparison runs on birthwt.
"""

import sys
import time
import warnings
from pathlib import Path

import pandas as pd

from tramdag_sm import ConvergenceWarning, Polr, datasets

if sys.argv[1:]:
    path = Path(sys.argv[1])
    layout = {} if path.suffix.lower() == ".csv" else {"sep": r"\s+", "header": None}
    table = pd.read_csv(path, **layout).rename(columns=str)
    predictors, outcome = table.iloc[:, :-1], table.iloc[:, -1]
else:
    table = datasets.birthwt()
    predictors, outcome = table[["age", "lwt", "smoke", "ptl", "ht", "ui", "ftv"]], table["low"]

model = Polr(outcome, (predictors - predictors.mean()) / predictors.std())
model.fit_bayes("dirt", draws=100, rng=0)  # loads the compiled kernels before the clock starts

warnings.simplefilter("ignore", ConvergenceWarning)  # the table shows where Laplace is poor
runs = []
for seed in range(5):
    for method in ("laplace", "dirt"):
        start = time.perf_counter()
        post = model.fit_bayes(method, prior_sd=10, draws=10_000, rng=seed)
        seconds = time.perf_counter() - start
        runs.append(
            {
                "proposal": method,
                "build evaluations": post.evaluations - 10_000,
                "Hellinger": post.hellinger,
                "acceptance": post.acceptance,
                "mean IACT": post.iact.mean(),
                "max IACT": post.iact.max(),
                "effective draws/s": round(post.ess.mean() / seconds),
            }
        )

print(post.summary(baseline=True))
print("\nMedians of five seeds, with the prior N(0, 100 I) and 10,000 steps")
print(pd.DataFrame(runs).groupby("proposal", sort=False).median().round(3).to_string())
