"""Terms of many parents on public benchmarks, and on simulations with a known truth.

    python tests/benchmarks/many_parents.py [sections]

`acic` and `uci` read `../shared/data/benchmarks`, and `acic` needs scikit-learn. A fit is given
only the covariates, the treatment and the outcome.
"""

import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from timing import medians, print_table, run_sections, timer

from tramdag_sm import Colr, Coxph, OverlapWarning, Polr, set_num_threads

DATA = Path(__file__).parents[3] / "shared" / "data" / "benchmarks"
CAUSAL = "y ~ t + cs(.) + cs(., by=t)"
warnings.simplefilter("ignore", OverlapWarning)


def frame(x, **columns):
    return pd.DataFrame(x).add_prefix("x").assign(**columns)


def replicated(function, count):
    with ProcessPoolExecutor(initializer=set_num_threads, initargs=(1,)) as pool:
        return np.array(list(pool.map(function, range(count), chunksize=4)), float)


def mean_and_error(values, digits=3):
    return f"{values.mean():.{digits}f} ± {stats.sem(values):.{digits}f}"


def percent(flags):
    return f"{100 * flags.mean():.1f}% ± {100 * stats.sem(flags):.1f}"


def boosted_aipw(data):
    """Return the average effect and each row's, by five-fold cross-fitting."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.model_selection import KFold

    x = pd.get_dummies(data.drop(columns=["t", "y"])).to_numpy(float)
    t, y = data.t.to_numpy(), data.y.to_numpy()
    chance, means = np.empty(len(y)), np.empty((2, len(y)))
    for train, test in KFold(5, shuffle=True, random_state=0).split(x):
        classifier = HistGradientBoostingClassifier().fit(x[train], t[train])
        chance[test] = classifier.predict_proba(x[test])[:, 1].clip(0.01, 0.99)
        for arm, rows in enumerate([train[t[train] == 0], train[t[train] == 1]]):
            means[arm, test] = (
                HistGradientBoostingRegressor().fit(x[rows], y[rows]).predict(x[test])
            )
    corrections = t * (y - means[1]) / chance - (1 - t) * (y - means[0]) / (1 - chance)
    return (means[1] - means[0] + corrections).mean(), means[1] - means[0]


def our_effects(data):
    results = Colr(CAUSAL, data).fit()
    return results, results.effect("t").summary_frame().iloc[0], results.conditional_effects("t")


def acic():
    """ACIC 2016, against five-fold AIPW with histogram boosting."""
    x, outcomes, rows = pd.read_csv(DATA / "acic_x.csv"), pd.read_csv(DATA / "acic_y.csv"), []
    for rep, known in outcomes.groupby("rep"):
        data, truth = x.assign(t=known.t.values, y=known.y.values), (known.mu1 - known.mu0).values
        (results, effect, each), (peer, peer_each) = our_effects(data), boosted_aipw(data)
        model = results.effect("t", estimator="model").summary_frame().iloc[0]
        seconds = medians(
            *(timer(partial(f, data), False) for f in (our_effects, boosted_aipw)),
            repeats=3,
            budget=60,
        )
        rows.append(
            {
                "set": rep,
                "rows' RMSE": np.sqrt(np.mean((each.estimate - truth) ** 2)),
                "rows covered": np.mean((each.lower < truth) & (truth < each.upper)),
                "error": abs(effect.estimate - truth.mean()),
                "SE": effect.std_err,
                "covers": effect.lower < truth.mean() < effect.upper,
                "model's error": abs(model.estimate - truth.mean()),
                "model covers": model.lower < truth.mean() < model.upper,
                "seconds": seconds[0],
                "peer's RMSE": np.sqrt(np.mean((peer_each - truth) ** 2)),
                "peer's error": abs(peer - truth.mean()),
                "peer's seconds": seconds[1],
            }
        )
    table = pd.DataFrame(rows).set_index("set").astype(float)
    table.loc["mean"] = table.mean()
    cells = ([str(k), *(f"{value:.3f}" for value in row)] for k, row in table.iterrows())
    print_table(cells, ["set", *table])


def _kang_schafer(seed):
    random = np.random.default_rng([seed, 2007])
    z = random.normal(size=(4, 1000))
    t = 1 * (random.random(1000) < expit([-1, 0.5, -0.25, -0.1] @ z))
    y = 210 + [27.4, 13.7, 13.7, 13.7] @ z + random.normal(size=1000)
    x = np.exp(z[0] / 2), z[1] / (1 + np.exp(z[0])) + 10, (z[0] * z[2] / 25 + 0.6) ** 3
    results = Colr(CAUSAL, frame(np.column_stack([*x, (z[1] + z[3] + 20) ** 2]), t=t, y=y)).fit()
    found = (results.effect("t", estimator=k).summary_frame().iloc[0] for k in ("auto", "model"))
    return [[effect.estimate, effect.lower < 0 < effect.upper, effect.std_err] for effect in found]


def kang_schafer():
    """Kang and Schafer's design with the wrong covariates, in 200 sets."""
    found = replicated(_kang_schafer, 200).transpose(1, 2, 0)
    rows = (
        [name, mean_and_error(errors), f"{errors.std():.3f}", f"{se.mean():.3f}", percent(covers)]
        for name, (errors, covers, se) in zip(["default", "model"], found, strict=True)
    )
    print_table(rows, ["Estimator", "Bias", "Spread", "Mean SE", "Coverage"])


def uci():
    """Held-out negative log scores, over the five standard splits."""
    rows = []
    for name in ("boston", "concrete", "yacht", "kin8nm"):
        table, found = pd.read_csv(DATA / f"uci_{name}.csv"), []
        data = table.filter(regex=r"^(x\d+|y)$")
        for split in range(5):
            is_test, start = table[f"test{split}"] == 1, perf_counter()
            results, test = Colr("y ~ cs(.)", data[~is_test]).fit(), data[is_test]
            seconds, ends = perf_counter() - start, results.predict(test, "quantile", [0.05, 0.95])
            covered = test.y.between(ends.iloc[:, 0], ends.iloc[:, 1]).mean()
            found.append([-results.loglikeobs(test).mean(), covered, seconds])
        scores, covered, seconds = np.transpose(found)
        rows.append([name, mean_and_error(scores, 2), percent(covered), f"{seconds.mean():.1f}"])
    print_table(rows, ["Data", "Score", "90% intervals cover", "Seconds"])


def _linear(seed):
    random = np.random.default_rng([seed, 50])
    x = random.normal(size=(3000, 50))
    t = 1 * (random.random(3000) < expit(x[:, [0, 3, 4, 7]] @ [0.5, -0.5, 0.5, 0.5]))
    data = frame(x, t=t, y=x[:, :5] @ [1.5, -1.0, 0.8, 0.5, 0.3] + random.logistic(size=3000))
    ours, right = (
        Colr(f"y ~ t + {k}", data[:1000]).fit() for k in ("cs(.)", "x0 + x1 + x2 + x3 + x4")
    )
    loss = (right.loglikeobs(data[1000:]) - ours.loglikeobs(data[1000:])).mean()
    return loss, ours.pvalues["t"] < 0.05, ours.effect("t").summary_frame().pvalue.iloc[0] < 0.05


def linear():
    """A truth linear in 5 of 50 parents, with a confounded null treatment, in 1,000 sets."""
    loss, by_coefficient, by_effect = replicated(_linear, 1000).T
    row = [mean_and_error(loss, 4), percent(by_coefficient), percent(by_effect)]
    print_table([row], ["Loss of log score", "The coefficient rejects", "The effect rejects"])


def confounded(random, n, clusters=None):
    """Return 20 correlated parents, a treatment, and a curved shift that confounds it."""
    x = 0.8 * random.normal(size=(n, 20)) + 0.6 * random.normal(size=(n, 1))
    if clusters is not None:
        x[:, ::2] = x[clusters, ::2]
    x[:, 5], x[:, 6] = x[:, 5] > 0.5, np.exp(x[:, 6] / 2)
    shared = np.tanh(x[:, 0]) * x[:, 1] + np.abs(x[:, 2]) + (x[:, 3] > 0) * x[:, 5]
    shift = shared + np.sin(x[:, 4] + x[:, 6]) + 0.08 * x[:, 8:].sum(axis=1)
    chance = expit(0.5 * shared + 0.05 * x[:, 8:].sum(axis=1) - 0.8)
    return x, 1 * (random.random(n) < chance), shift


def _coverage(design, seed):
    """Return the coefficient's error and cover, the effect's cover, and the share of rows'."""
    random, n = np.random.default_rng([seed, 20]), 1000
    clusters = np.arange(n) // 10 if design == "clusters" else None
    x, t, shift = confounded(random, n, clusters)
    noise = random.logistic(size=n)
    model, options, outcome = partial(Colr, "y ~ t + cs(.)"), {}, "y"
    if design == "binary":
        model, y = partial(Polr, "y ~ t + cs(.)"), 1 * (shift + 0.7 * t + noise > 1.5)
        truth, each = 0.7, expit(shift - 0.8) - expit(shift - 1.5)
    elif design == "censored":
        time, end = (
            random.exponential(np.exp(0.7 * (1 - shift) - 0.5 * t)),
            random.exponential(2, n),
        )
        model, outcome, y = (
            partial(Coxph, "Surv(y, event) ~ t + cs(.)"),
            "y > 0.5",
            time.clip(0, end),
        )
        truth, each = (
            0.5,
            np.diff(np.exp(-0.5 * np.exp(0.7 * (shift - 1) + [[0], [0.5]])), axis=0)[0],
        )
    elif design == "clusters":
        y = shift + 0.7 * t + random.normal(size=n) + random.normal(size=n)[clusters]
        options = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
        truth, each = np.nan, np.full(n, 0.7)
    else:
        each = 0.7 + (design == "varying") * (np.maximum(x[:, 2], 0) - 0.7 * (x[:, 7] > 0))
        model = partial(Colr, CAUSAL) if design == "varying" else model
        truth, y = -0.7 if design == "skewed" else np.nan, shift + each * t + noise
        if design == "skewed":
            outcome, y, each = "y > 1", np.exp(y / 2), expit(shift + 0.7) - expit(shift)
    data = frame(x, t=t, y=y, **({"event": time <= end} if design == "censored" else {}))
    results = model(data).fit(**options)
    effect, rows = (
        results.effect(outcome, "t").summary_frame().iloc[0],
        results.conditional_effects(outcome, "t"),
    )
    low, high = results.conf_int().loc["t"]
    return [
        results.params["t"] / truth,
        np.nan if np.isnan(truth) else low < truth < high,
        effect.estimate / each.mean(),
        effect.lower < each.mean() < effect.upper,
        np.mean((rows.lower < each) & (each < rows.upper)),
    ]


def _no_parent_matters(seed):
    random = np.random.default_rng([seed, 0])
    x, t, _ = confounded(random, 500)
    results = Colr(CAUSAL, frame(x, t=t, y=t + random.logistic(size=500))).fit()
    return results.smooth_table().pvalue < 0.05


def coverage():
    """95% intervals under curved confounding by 20 parents, in 200 sets of 1,000 rows."""
    rows = []
    for design in ("skewed", "binary", "censored", "clusters", "varying"):
        ratio, covers, effect, effect_covers, each = replicated(partial(_coverage, design), 200).T
        coefficient = ["", ""] if np.isnan(ratio[0]) else [mean_and_error(ratio), percent(covers)]
        rows.append(
            [design, *coefficient, mean_and_error(effect), percent(effect_covers), percent(each)]
        )
    header = [
        "Outcome",
        "Coefficient / truth",
        "Covers",
        "Effect / truth",
        "Covers",
        "Rows' effects cover",
    ]
    print_table(rows, header)
    print_table(
        [list(map(percent, replicated(_no_parent_matters, 500).T))],
        ["A useless cs(.) is rejected", "With by"],
    )


def scaling():
    """Time and peak memory from 1e4 to 1e5 rows of 20 parents."""
    works = []
    for n in (10_000, 100_000):
        x, t, shift = confounded(random := np.random.default_rng(0), n)
        works.append(
            Colr(CAUSAL, frame(x, t=t, y=shift + t * (1 + x[:, 7]) + random.logistic(size=n))).fit
        )
    seconds, peaks = medians(*map(timer, works), repeats=3, budget=120), []
    for work in works:
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    rows = [
        [k, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}"]
        for k, (a, b) in (("Seconds", seconds), ("MB", peaks))
    ]
    print_table(rows, ["", "1e4 rows", "1e5 rows", "Ratio"])


if __name__ == "__main__":
    run_sections(__doc__, [acic, kang_schafer, uci, linear, coverage, scaling])
