"""The multinomial logit: its speed, and the level of its intervals and tests.

Run as ``python tests/benchmarks/multinomial.py [section ...]``.
"""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import softmax
from timing import medians, print_table, run_sections, speedup_row, timer
from tqdm import trange

from tramdag_sm import Multinom, TramDAG

SETS, ARMS = 2000, np.array(["a", "b", "c"])


def speed():
    """Multinom against MNLogit, which is spared the formula."""
    rng, n = np.random.default_rng(0), 100_000
    x = pd.DataFrame(rng.normal(size=(n, 10))).add_prefix("x")
    y = (x.to_numpy() @ rng.normal(0, 0.4, (10, 5)) + rng.gumbel(size=(n, 5))).argmax(axis=1)
    formula, frame, design = f"y ~ {' + '.join(x)}", x.assign(y=y), sm.add_constant(x.to_numpy())
    ours, theirs = medians(
        timer(lambda: Multinom(formula, frame).fit().bse),
        timer(lambda: sm.MNLogit(y, design).fit(disp=False).bse),
    )
    work = "`Multinom`, 1e5 rows, 10 covariates, 5 levels"
    print_table([speedup_row(work, ours, "`MNLogit`", theirs, 8)])


def levels():
    """Three confounded arms that change a four-level outcome, and leave a continuous one alone."""
    rng, n, found = np.random.default_rng(0), 600, []
    slopes, shifts = (
        np.array([0, 0.5, -0.5, 0.3]),
        np.array([[0] * 4, [0, 0.6, 0, 0], [0, 0, 0, -0.6]]),
    )
    x = np.random.default_rng(1).normal(size=(2_000_000, 1))
    risks = np.array([softmax(x * slopes + shift, axis=1).mean(axis=0) for shift in shifts])
    truth = (risks[1:] - risks[0]).T.ravel()
    for _ in trange(SETS, leave=False):
        x, z = rng.normal(size=(2, n))
        arm = (np.outer(x, [0, 0.7, -0.7]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
        vote = (np.outer(x, slopes) + shifts[arm] + rng.gumbel(size=(n, 4))).argmax(axis=1)
        rows = pd.DataFrame({"x": x, "z": z, "arm": ARMS[arm], "vote": pd.Categorical(vote)})
        rows["y"] = np.exp(0.3 * (x + rng.logistic(size=n)))
        fit = TramDAG(["arm ~ x", "vote ~ arm + x", "y ~ arm + x"]).fit(rows)
        ends, null = (
            fit.effect("vote", "arm", estimator="model").conf_int(),
            fit.effect("y", "arm", estimator="model"),
        )
        smooth = Multinom("vote ~ arm + x + cs(z)", rows).fit().smooth_table().pvalue.iloc[0]
        tests = null.test_joint().pvalue, null.pairwise().pvalue_adjusted.min(), smooth
        found.append([((ends[0] < truth) & (truth < ends[1])).mean(), *(p < 0.05 for p in tests)])
    found = np.array(found, float)
    names = ["coverage of effects", "joint test", "any pair, after Holm", "a useless cs()"]
    for name, rate, spread in zip(names, found.mean(axis=0), found.std(axis=0), strict=True):
        print(f"{name}: {rate:.1%} ± {spread / SETS**0.5:.1%}")


if __name__ == "__main__":
    run_sections(__doc__, [speed, levels])
