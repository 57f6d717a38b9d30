"""Cox's partial likelihood: its speed, and its bias and coverage where strata are small.

Run as ``python tests/benchmarks/partial_likelihood.py [section ...]``.
"""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from timing import medians, print_table, run_sections, share_row, timer, yes_no
from tqdm import trange

from tramdag_sm import Coxph

TRUTH, SETS = 0.7, 2000


def speed():
    """A million rows in 10,000 strata, from formula to errors."""
    rng, n = np.random.default_rng(0), 1_000_000
    df = pd.DataFrame(rng.normal(size=(n, 10)), columns=[f"x{k}" for k in range(10)])
    terms, centre = " + ".join(df.columns), rng.integers(10_000, size=n)
    shift = df.to_numpy() @ np.linspace(-0.5, 0.5, 10) + rng.normal(size=10_000)[centre]
    time, end = rng.exponential(np.exp(-shift)), rng.exponential(3.0, n)
    df = df.assign(centre=centre, t=np.minimum(time, end), seen=time < end)
    ours, theirs = medians(
        timer(lambda: Coxph(f"Surv(t, seen) | C(centre) ~ {terms}", df).fit().bse),
        timer(lambda: smf.ols(f"t ~ {terms}", df).fit().bse),
        repeats=7,
        budget=30.0,
    )
    print_table([share_row("1,000,000 rows, 10 covariates", ours, "`smf.ols`", theirs, 3)])


def stratified(rng, n_strata, size):
    """Half of each stratum is treated, and each stratum has a hazard of its own."""
    centre, treated = np.arange(n_strata * size) // size, np.arange(n_strata * size) % 2
    time = rng.exponential(np.exp(-TRUTH * treated - rng.normal(size=n_strata)[centre]))
    return pd.DataFrame({"centre": centre, "treated": treated, "t": time, "seen": 1})


def small_strata():
    """The default's coefficient and 95% interval, with Monte Carlo errors."""
    rng, rows = np.random.default_rng(0), []
    for n_strata, size in ((200, 2), (60, 10)):
        found = []
        for _ in trange(SETS, leave=False):
            res = Coxph(
                "Surv(t, seen) | C(centre) ~ treated", stratified(rng, n_strata, size)
            ).fit()
            lower, upper = res.conf_int().loc["treated"]
            found.append([res.params["treated"], 100 * (lower < TRUTH < upper)])
        (mean, covers), errors = np.mean(found, axis=0), np.std(found, axis=0) / np.sqrt(SETS)
        met = abs(mean / TRUTH - 1) < 0.05 and 93 <= covers <= 97
        cells = [f"{mean:.4f} ± {errors[0]:.4f}", f"{covers:.1f}% ± {errors[1]:.1f}", yes_no(met)]
        rows.append([f"{n_strata} of {size} rows", *cells])
    print_table(rows, ["Strata", f"Mean (truth {TRUTH})", "Coverage", "Within 5%, and 93 to 97%"])


if __name__ == "__main__":
    run_sections(__doc__, [speed, small_strata])
