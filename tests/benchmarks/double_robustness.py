"""Default effects when a model is wrong: python tests/benchmarks/double_robustness.py [parts]

coverage     A curved term of x confounds, the effect varies with z, and censoring depends on x and
             on the arm. A wrong model leaves out the curve, and for the outcome also takes the
             wrong link and a constant effect. The truth comes from four million draws.
overlap      t = (w > 0), and w has a curved effect. Counts the intervals that miss the truth.
gaps         Some sites, or some values of a covariate, treat next to nobody. The effect varies
             with that, by some residual standard deviations, and the model's does not.
sensitivity  A hidden confounder has the same coefficients as the benchmark.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from tramdag_sm import BoxCox, Colr, Coxph, Lm, OverlapWarning, Survreg, TramDAG, set_num_threads

RIGHT, WRONG = "t * z + x + np.abs(x)", "t + x + z"
#: Whether the outcomes' models are right, the treatment's formula, and censoring's own curve.
DESIGNS = {
    "neither wrong": (True, "t ~ x + z + np.abs(x)", 0.0),
    "outcome wrong": (False, "t ~ x + z + np.abs(x)", 0.0),
    "treatment wrong": (True, "t ~ x + z", 0.0),
    "outcome wrong, no node for t": (False, None, 0.0),
    "treatment and censoring wrong": (True, "t ~ x + z", 0.7),
}
QUERIES = {
    "mean": ("y", {}),
    "risk": ("y > 1.3", {}),
    "median": ("y", {"quantile": 0.5}),
    "survival": ("time > 0.8", {}),
    "restricted mean": ("time", {"rmst": 1.0}),
    "mean on the treated": ("y", {"among": "treated"}),
}


def equations(random, n):
    x, z = random.normal(size=(2, n))
    t = 1 * (random.random(n) < expit(0.4 * x - 0.5 * z + 0.9 * np.abs(x) - 0.9))
    noise, hazard = random.logistic(size=n), random.exponential(size=n)
    shifts = [a * (0.8 + 0.6 * z) + 0.6 * x + 0.5 * z + 1.5 * np.abs(x) - 1 for a in (0, 1)]
    y = np.exp((shifts + noise) / 5)
    return x, z, t, y, (hazard * np.exp(-0.5 * np.array(shifts))) ** (1 / 1.3)


def truth():
    _, _, t, y, time = equations(np.random.default_rng(0), 4_000_000)
    features = [y, y > 1.3, np.median(y, 1)[:, None], time > 0.8, time.clip(0, 1), y[:, t == 1]]
    return np.array([np.diff(feature.mean(axis=1))[0] for feature in features])


def intervals(design, n, estimator, seed):
    (is_right, treatment, twist), random = DESIGNS[design], np.random.default_rng([seed, 1])
    x, z, t, y, time = equations(random, n)
    y, time = y[t, np.arange(n)], time[t, np.arange(n)]
    rate = 0.35 * np.exp(0.6 * x - 0.4 * t + twist * np.tanh(x * z))
    end = np.minimum(random.exponential(size=n) / rate, 2.0)
    data = pd.DataFrame({"x": x, "z": z, "t": t, "y": y, "time": time.clip(0, end)})
    nodes = [Colr(f"y ~ {RIGHT}"), Coxph(f"Surv(time, event) ~ {RIGHT}")]
    if not is_right:
        nodes = [BoxCox(f"y ~ {WRONG}"), Survreg(f"Surv(time, event) ~ {WRONG}", dist="lognormal")]
    fit = TramDAG(nodes + [treatment] * bool(treatment)).fit(data.assign(event=time <= end))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OverlapWarning)
        found = [fit.effect(on, "t", estimator=estimator, **how) for on, how in QUERIES.values()]
    return [[effect.estimate, *effect.conf_int(), bool(caught)] for effect in found]


def each(function, sets):
    with ProcessPoolExecutor(initializer=set_num_threads, initargs=[1]) as pool:
        return np.array(list(pool.map(function, range(sets), chunksize=10)))


def coverage(arguments):
    true, sets = truth(), arguments.sets
    print(f"Coverage in {sets} sets of {arguments.rows} rows, +/- {(0.0475 / sets) ** 0.5:.1%}")
    for design in DESIGNS:
        found = each(partial(intervals, design, arguments.rows, arguments.estimator), sets)
        estimate, lower, upper, warned = found.transpose(2, 0, 1)
        covered = ((lower <= true) & (true <= upper)).mean(axis=0)
        bias = (estimate.mean(axis=0) - true) / estimate.std(axis=0)
        cells = (f"{k} {c:.1%} ({b:+.2f})" for k, c, b in zip(QUERIES, covered, bias, strict=True))
        print(f"{design} (bias in sd): {', '.join(cells)}; warned {warned.mean():.1%}", flush=True)


CURVES = [np.square, np.exp, np.abs, lambda w: w**3, lambda w: np.sin(2 * w), np.tanh]


def without_overlap(seed):
    random = np.random.default_rng([seed, 2])
    w, (noise, z) = (
        random.normal(size=(n := random.choice([100, 500, 3000]))),
        random.normal(size=(2, n)),
    )
    rest = 2 * CURVES[seed % len(CURVES)](w) + random.choice([0.2, 1.0]) * noise
    data, cut = (
        pd.DataFrame({"w": w, "z": z, "t": 1 * (w > 0), "y": rest + (w > 0)}),
        np.median(rest),
    )
    fit = TramDAG([[Lm, Colr][seed % 5 % 2]("y ~ t + w + z"), *["t ~ z"] * (seed % 7 == 0)]).fit(
        data
    )
    risk = ((rest + 1 > cut) & (rest <= cut)).mean()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OverlapWarning)
        found = [fit.effect("y", "t", among=among) for among in (None, "treated")]
        found += [fit.effect("y", "t", quantile=0.5), fit.effect(f"y > {cut}", "t")]
    ends = [effect.conf_int() for effect in found]
    missed = [
        not low <= true <= high for (low, high), true in zip(ends, [1, 1, 1, risk], strict=True)
    ]
    return [*missed, sum(w.category is OverlapWarning for w in caught) == len(found)]


def overlap(arguments):
    *missed, warned = each(without_overlap, arguments.sets).sum(axis=0)
    print(
        f"Of {arguments.sets} sets, {warned} warned each time. Misses for the mean, the mean on the"
    )
    print(f"treated, the median and a risk: {', '.join(map(str, missed))}")


def with_a_gap(n_sites, variation, seed):
    """With no sites, each of 1,500 rows has its own ``u``, and the model reads it."""
    random = np.random.default_rng([seed, 5])
    site = np.repeat(np.arange(n_sites), 50) if n_sites else np.arange(1500)
    u, (x, noise) = random.normal(size=site[-1] + 1)[site], random.normal(size=(2, site.size))
    t, effects = 1 * (random.random(site.size) < expit(2 * u + x / 2 - 1)), 1 + variation * u
    data = pd.DataFrame({"site": site, "u": u, "x": x, "t": t, "y": effects * t + u + x + noise})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OverlapWarning)
        effect = Lm(f"y ~ t + x + {'C(site)' if n_sites else 'u'}", data).fit().effect("t")
    lower, upper = effect.conf_int()
    return [lower <= effects.mean() <= upper, bool(caught), effect.bse]


def gaps(arguments):
    for n_sites, variation in product((13, 60, 0), (0, 2, 5)):
        found = each(partial(with_a_gap, n_sites, variation), arguments.sets // 4)
        covered, warned, bse = found.mean(axis=0)
        print(
            f"{n_sites} sites, variation {variation}, {len(found)} sets: covers {covered:.1%}, "
            f"warned {warned:.1%}, mean error {bse:.3f}",
            flush=True,
        )


def bounds(in_treatment, seed):
    random, n = np.random.default_rng([seed, 3]), 4000
    age, hidden, z = random.normal(size=(3, n))
    t = 1 * (random.random(n) < expit(in_treatment * (age + hidden) + 0.3 * z))
    y = t + age + hidden + z + random.normal(size=n)
    effect = (
        Lm("y ~ t + age + z", pd.DataFrame({"age": age, "z": z, "t": t, "y": y})).fit().effect("t")
    )
    ends = effect.sensitivity("age").bounds.iloc[0]
    return [effect.conf_int()[0] <= 1, ends.lower <= 1, ends.ci_lower <= 1, ends.lower]


def sensitivity(arguments):
    for in_treatment in (0.3, 0.6, 1.0):
        found = each(partial(bounds, in_treatment), arguments.sets // 4).mean(axis=0)
        print(
            f"Log odds ratio {in_treatment}, {arguments.sets // 4} sets: the plain interval holds "
            f"the truth in {found[0]:.1%}, the bounds in {found[1]:.1%}, and their interval in "
            f"{found[2]:.1%}. The mean lower bound is {found[3]:.2f}, and the truth 1."
        )


def main():
    parts = {part.__name__: part for part in (coverage, overlap, gaps, sensitivity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--sets", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--estimator", default="auto")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
