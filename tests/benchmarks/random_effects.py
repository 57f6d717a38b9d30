"""Random effects: their speed, their growth with size, and the level of their intervals.

Run as ``python tests/benchmarks/random_effects.py [section ...]``. Speed needs R with lme4.
"""

import tracemalloc
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import special
from timing import duration, medians, print_table, run_sections, share_row, speedup_row, timer
from tqdm import trange
from workloads import SHARED, in_r

from tramdag_sm import Colr, Polr

SETS = 2000
FIXED = "x0 + x1 + x2 + x3 + x4 + (1 | g)"
KINDS = {"binary": Polr, "ordinal": Polr, "continuous": Colr}


def workload(groups, rows):
    """Five covariates, a standard normal intercept and logistic noise, seen in three ways."""
    rng, g = np.random.default_rng(0), np.arange(groups).repeat(rows)
    x = pd.DataFrame(rng.normal(size=(g.size, 5))).add_prefix("x")
    z = x @ [0.5, -0.5, 0.25, -0.25, 0] + rng.normal(size=groups)[g] + rng.logistic(size=g.size)
    levels = np.digitize(z, [-2, -0.7, 0.7, 2])
    return x.assign(g=g, binary=1 * (z > 0), ordinal=levels, continuous=z + 0.3 * np.sinh(z / 2))


def fitter(kind, rows):
    return lambda: KINDS[kind](f"{kind} ~ {FIXED}", rows).fit().bse


def glmer(formula, rows, points):
    call = f"vcov(glmer({formula}, d, binomial, nAGQ={points}))"
    return lambda: float(in_r(f"cat(system.time({call})[['elapsed']])", rows, "lme4"))


def speed():
    """From the formula to standard errors, against glmer."""
    rows, answers = workload(1000, 20), pd.read_csv(SHARED / "models" / "verbagg.csv")
    crossed = "y ~ anger + male + scold + shout + self + (1 | id) + (1 | item)"
    binary, ordinal, continuous, theirs, ours_crossed, theirs_crossed = medians(
        *(timer(fitter(kind, rows)) for kind in KINDS),
        glmer(f"binary ~ {FIXED}", rows, 10),
        timer(lambda: Polr(crossed, answers).fit().bse),
        glmer(crossed, answers, 1),
        repeats=61,
        budget=30.0,
    )
    print_table(
        [
            speedup_row("Binary, 1,000 groups of 20", binary, "`glmer(nAGQ=10)`", theirs, 50),
            share_row("The same with five levels", ordinal, "our binary fit", binary, 2),
            share_row("The same, continuous", continuous, "our binary fit", binary, 2),
            speedup_row("VerbAgg, 316 by 24 crossed", ours_crossed, "`glmer`", theirs_crossed, 5),
        ]
    )


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth():
    """A million rows in groups of ten, against a tenth of them."""
    frames, table = [workload(groups, 10) for groups in (10_000, 100_000)], []
    for kind in KINDS:
        works = [fitter(kind, rows) for rows in frames]
        small, large = medians(*map(timer, works), repeats=15, budget=30.0)
        less, more = map(peak_bytes, works)
        times = duration(large), f"{large / small:.1f}"
        table.append([kind, *times, f"{more / 1e6:,.0f} MB", f"{more / less:.1f}"])
    print_table(table, ["Outcome", "Time", "Growth", "Peak memory", "Growth"])


def skewed(rng, sizes, sd):
    """A log-logistic outcome of ``x`` and ``t``, which vary within groups, and ``z``, between."""
    g = np.arange(sizes.size).repeat(sizes)
    x, z = rng.normal(size=g.size), rng.permutation(sizes.size)[g] % 2
    t = 1 * (x / 2 + rng.logistic(size=g.size) > 0)
    latent = rng.logistic(size=g.size) - x - t / 2 - z / 2 - rng.normal(0, sd, sizes.size)[g]
    return pd.DataFrame({"g": g, "x": x, "z": z, "t": t, "y": np.exp(latent / 4)})


def true_values(sd):
    """By symmetry, ``t`` and ``z`` are each 1 in half of the rows."""
    nodes, weights = special.roots_hermitenorm(80)
    weights = weights / weights.sum()
    x, b = nodes[:, None], sd * nodes
    treated = special.expit(x / 2)

    def effects(outcome):
        def mean(t, z):
            shift = x + b + z / 2
            return weights @ (t * outcome(shift + 0.5) + (1 - t) * outcome(shift)) @ weights

        of_t = (mean(1, 0) + mean(1, 1) - mean(0, 0) - mean(0, 1)) / 2
        return of_t, mean(treated, 1) - mean(treated, 0)

    means = effects(lambda shift: np.exp(-shift / 4) * (np.pi / 4) / np.sin(np.pi / 4))
    return [1.0, 0.5, 0.5, *means, *effects(special.expit), sd]


def report_coverage(title, sizes, sd=1.0):
    rng, truth, found = np.random.default_rng(0), true_values(sd), defaultdict(list)
    for _ in trange(SETS, leave=False):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            res = Colr("y ~ x + t + z + (1 | g)", skewed(rng, sizes, sd)).fit()
            rows = {k: [res.params[k], *res.conf_int().loc[k]] for k in "xtz"}
            for outcome in ("y", "y <= 1"):
                for k in "tz":
                    effect = res.effect(outcome, k)
                    rows[f"{k} on {outcome}"] = [effect.estimate, *effect.conf_int()]
            rows["sd"] = res.variance_components[["estimate", "lower", "upper"]].iloc[0].tolist()
        for (name, (value, lower, upper)), true in zip(rows.items(), truth, strict=True):
            found[name].append([value / true if true else value, lower <= true <= upper])
        found["converged"].append([1.0, res.converged])
    print(title, end="\n\n")
    table = []
    for name, values in found.items():
        (ratio, rate), errors = np.mean(values, axis=0), np.std(values, axis=0) / SETS**0.5
        table.append([name, f"{ratio:.3f} ± {errors[0]:.3f}", f"{rate:.1%} ± {errors[1]:.1%}"])
    print_table(table, ["Quantity", "Mean over truth", "Coverage"])


def coverage():
    """Groups of ten rows, under the default baseline."""
    for groups in (30, 300):
        report_coverage(f"{groups} groups", np.full(groups, 10))


def hard_designs():
    """Few groups, very unequal ones, and a variance of zero."""
    report_coverage("10 groups of 30", np.full(10, 30))
    report_coverage("Half of 60 groups have one row", np.repeat([1, 3, 10, 100], [30, 18, 10, 2]))
    report_coverage("30 groups that do not differ", np.full(30, 10), 0.0)


def mean_and_error(values, form):
    return f"{np.mean(values):{form}} ± {np.std(values) / len(values) ** 0.5:{form}}"


def levels():
    """False alarms at 5%, for a term within twelve groups and one between them."""
    rng, g, found = np.random.default_rng(0), np.arange(12).repeat(15), defaultdict(list)
    for _ in trange(SETS, leave=False):
        rows = skewed(rng, np.full(12, 15), 1.0)
        rows = rows.assign(within=rng.normal(size=g.size), between=rng.normal(size=12)[g])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            small = Colr("y ~ x + t + z + (1 | g)", rows).fit()
            for term in ("within", "between"):
                large = Colr(f"y ~ x + t + z + {term} + (1 | g)", rows).fit()
                ratio, score = large.compare_lr_test(small)[1], small.score_test(term).pvalue
                found[term].append([large.pvalues[term], ratio, score])
    table = [
        [term, *(mean_and_error(p < 0.05, ".1%") for p in np.array(pvalues).T)]
        for term, pvalues in found.items()
    ]
    print_table(table, ["Term", "t", "Likelihood ratio", "Score"])


def laplace():
    """The bias of Laplace's approximation: a binary outcome in 300 groups, which cross 20."""
    rng, table = np.random.default_rng(0), []
    for size, sd, level in [(2, 1, 0), (4, 1, 0), (8, 1, 0), (8, 2.5, -4)]:
        g, found = np.arange(300).repeat(size), []
        for _ in trange(200, leave=False):
            c, x = rng.integers(20, size=g.size), rng.normal(size=g.size)
            latent = level + x + rng.normal(0, sd, 300)[g] + rng.normal(0, 0.5, 20)[c]
            rows = pd.DataFrame({"g": g, "c": c, "x": x, "y": latent > rng.logistic(size=g.size)})
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                res = Polr("y ~ x + (1 | g) + (1 | c)", rows).fit()
            found.append([res.params["x"], res.params["sd(Intercept | g)"] / sd])
        biases = (mean_and_error(ratios - 1, ".1%") for ratios in np.array(found).T)
        table.append([str(size), str(sd), str(level), *biases])
    print_table(table, ["Rows", "Standard deviation", "Intercept", "Coefficient", "Its estimate"])


if __name__ == "__main__":
    run_sections(__doc__, [speed, growth, coverage, hard_designs, levels, laplace])
