"""Multiple imputation: agreement with FIML, bias and coverage, and speed beside R's mice.

python tests/benchmarks/imputation.py [fiml] [coverage] [clusters] [mice] [speed]

SETS (500) and DESIGNS narrow the simulations. "mice" and "speed" need R with mice and survival.
"""

import io
import json
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import print_table, run_sections
from workloads import in_r

import tramdag_sm
from tramdag_sm import Colr, Coxph, Lm, Polr, TramDAG

MODELS = Path(__file__).parents[3] / "shared" / "data" / "models"
SETS, ROWS = int(os.environ.get("SETS", 500)), 800
WORKERS = int(os.environ.get("WORKERS", 2))


def hide(data, names, outcome, rng):
    """Blank about 30% of each column, more often where the outcome ranks high."""
    chance = expit(-1.0 + 3.2 * (pd.Series(outcome).rank(pct=True).to_numpy() - 0.5))
    return data.assign(**{name: data[name].mask(rng.random(len(data)) < chance) for name in names})


def interaction(rng, n, do=None):
    """A log-normal confounder that modifies the effect, and a skewed outcome."""
    w = rng.normal(size=n)
    x = np.exp(0.3 * w + 0.5 * rng.normal(size=n))
    t = (rng.random(n) < expit(-0.8 + 0.7 * x + 0.4 * w)).astype(int) if do is None else do
    y = np.exp((t + x + t * x + 0.5 * w + rng.logistic(size=n)) / 8)
    data = pd.DataFrame({"w": w, "x": x, "t": t, "y": y})
    return hide(data, ["x"], y, rng), y


def ordinal(rng, n, do=None):
    """An ordinal confounder and the treatment are both incomplete; the outcome is ordinal."""
    w = rng.normal(size=n)
    x = np.digitize(0.8 * w + rng.logistic(size=n), [-0.7, 0.9])
    t = (rng.random(n) < expit(-0.6 + 0.6 * x + 0.4 * w)).astype(int) if do is None else do
    y = np.digitize(
        1.2 * t + np.array([0, 1.0, 1.6])[x] + 0.6 * w + rng.logistic(size=n), [0, 1.4, 2.8]
    )
    data = pd.DataFrame({"w": w, "x": x, "t": t, "y": y})
    return hide(data, ["x", "t"], y, rng), y >= 2


def survival(rng, n, do=None):
    """Weibull times, with censoring that depends on the incomplete confounder."""
    w = rng.normal(size=n)
    x = 0.5 * w + rng.normal(size=n)
    t = (rng.random(n) < expit(0.5 * x + 0.4 * w)).astype(int) if do is None else do
    event = (rng.exponential(size=n) / np.exp(0.7 * t + 0.8 * x + 0.4 * w - 0.5)) ** (1 / 1.5)
    censoring = np.minimum(rng.exponential(3 / np.exp(0.5 * x)), 3.0)
    y = np.minimum(event, censoring)
    data = pd.DataFrame({"w": w, "x": x, "t": t, "y": y, "d": (event < censoring).astype(int)})
    return hide(data, ["x"], -y, rng), event <= 1


#: The data, the nodes, the outcome of the effect, and the true coefficients of y.
DESIGNS = {
    "interaction": (
        interaction,
        ["t ~ x + w", "y ~ t * x + w"],
        "y",
        {"t": -1, "x": -1, "t:x": -1, "w": -0.5},
    ),
    "ordinal": (
        ordinal,
        [Polr("x ~ w"), "t ~ x + w", Polr("y ~ t + C(x) + w")],
        "y >= 2",
        {"t": 1.2, "C(x)[T.1.0]": 1.0, "C(x)[T.2.0]": 1.6, "w": 0.6},
    ),
    "survival": (
        survival,
        ["t ~ x + w", Coxph("Surv(y, d) ~ t + x + w")],
        "y <= 1",
        {"t": 0.7, "x": 0.8, "w": 0.4},
    ),
}
CHOSEN = os.environ.get("DESIGNS", " ".join(DESIGNS)).split()


@cache
def truths(design):
    simulate, _, _, coefficients = DESIGNS[design]
    new, old = (simulate(np.random.default_rng(0), 4_000_000, do)[1].mean() for do in (1, 0))
    return pd.Series(coefficients | {"effect": new - old})


def data_of(design, seed):
    return DESIGNS[design][0](np.random.default_rng([seed, 17]), ROWS)[0]


def answers(design, fit):
    _, _, outcome, coefficients = DESIGNS[design]
    effect = fit.effect(outcome, "t").summary_frame().set_axis(["effect"])
    return pd.concat([fit["y"].summary_frame().loc[list(coefficients)], effect])[
        ["estimate", "std_err", "lower", "upper"]
    ]


def one_set(design, seed):
    tramdag_sm.set_num_threads(1)
    warnings.simplefilter("ignore")
    dag, data = TramDAG(DESIGNS[design][1]), data_of(design, seed)
    imputed = dag.fit(data, missing="impute", rng=seed, progress=False)
    return {"impute": answers(design, imputed), "drop": answers(design, dag.fit(data))}


def summarise(frames, truth):
    """Relative bias and coverage with their Monte Carlo errors, and the errors over the spread."""
    part = {k: np.array([frame[k] for frame in frames]) for k in frames[0]}
    relative, true = part["estimate"] / truth.to_numpy() - 1, truth.to_numpy()
    covered = ((part["lower"] <= true) & (true <= part["upper"])).mean(axis=0)
    columns = {
        "bias %": 100 * relative.mean(axis=0),
        "± ": 100 * relative.std(axis=0) / np.sqrt(len(frames)),
        "cover %": 100 * covered,
        "±": 100 * np.sqrt(covered * (1 - covered) / len(frames)),
        "se / sd": np.sqrt(np.mean(part["std_err"] ** 2, axis=0)) / part["estimate"].std(axis=0),
    }
    return pd.DataFrame(columns, truth.index).round(2)


def simulated(function, count):
    with ProcessPoolExecutor(WORKERS) as pool:
        return list(pool.map(function, range(count), chunksize=5))


def report(title, found, truth):
    for method in found[0]:
        print(f"\n{title}, {method}, {len(found)} sets", flush=True)
        print(summarise([each[method] for each in found], truth).to_string())


def coverage():
    """Bias and coverage with 30% missing at random, given the outcome."""
    for design in CHOSEN:
        report(design, simulated(partial(one_set, design), SETS), truths(design))


def clustered_set(groups, cov_type, seed):
    """A cluster-randomised trial with an intraclass correlation of 0.2."""
    tramdag_sm.set_num_threads(1)
    warnings.simplefilter("ignore")
    rng, g = np.random.default_rng([seed, groups]), np.arange(900) % groups
    x, t = rng.normal(size=g.size), g % 2
    y = t + x + 0.5 * rng.normal(size=groups)[g] + rng.normal(size=g.size)
    data = hide(pd.DataFrame({"g": g, "x": x, "t": t, "y": y}), ["y"], x, rng)
    options = {"cov_type": cov_type, "cov_kwds": {"groups": "g"}}
    fit = Lm("y ~ t + x", data, missing="impute").fit(rng=seed, **options)
    rubin = [Lm("y ~ t + x", frame).fit(**options) for frame in fit.impute()]
    columns, effect = ["estimate", "std_err", "lower", "upper"], {"estimator": "model"}
    pooled = tramdag_sm.pool(rubin), tramdag_sm.pool(each.effect("t", **effect) for each in rubin)
    return {
        name: pd.concat([a.summary_frame().loc[["t", "x"], columns], b.summary_frame()[columns]])
        for name, (a, b) in {
            "impute": (fit, fit.effect("t", **effect)),
            "Rubin's rules alone": pooled,
        }.items()
    }


def clusters():
    """Coverage with clustered rows."""
    truth = pd.Series({"t": 1.25**-0.5, "x": 1.25**-0.5, "effect": 1.0})
    for groups, cov_type in ((60, "cluster"), (12, "jackknife")):
        found = simulated(partial(clustered_set, groups, cov_type), SETS)
        report(f"{groups} clusters, {cov_type}", found, truth)


#: What mice's manual advises: factors as such, and the cumulative hazard in place of the time.
PREPARED = {
    "interaction": "",
    "ordinal": "e$x <- ordered(e$x); e$t <- factor(e$t); e$y <- ordered(e$y);",
    "survival": "y <- e$y; e$y <- nelsonaalen(e, y, d);",
}


def mice_set(design, seed):
    tramdag_sm.set_num_threads(1)
    warnings.simplefilter("ignore")
    data = data_of(design, seed)
    code = (
        f"e <- d; {PREPARED[design]} m <- mice(e, 20, printFlag=FALSE, seed={seed}); "
        'write.csv(complete(m, "long"), row.names=FALSE)'
    )
    long = pd.read_csv(io.StringIO(in_r(code, data, "mice")))
    frames = [
        data.fillna({k: pd.Series(part[k].to_numpy()) for k in "xt"})
        for _, part in long.groupby(".imp")
    ]
    _, nodes, outcome, coefficients = DESIGNS[design]
    fits = [TramDAG(nodes).fit(frame) for frame in frames]
    effect = tramdag_sm.pool(fit.effect(outcome, "t") for fit in fits).summary_frame()
    pooled = tramdag_sm.pool(fits).summary_frame().loc["y"].loc[list(coefficients)]
    return {"mice": pd.concat([pooled, effect])[["estimate", "std_err", "lower", "upper"]]}


def mice():
    """The first fifth of the same sets, imputed by mice."""
    for design in CHOSEN:
        report(design, simulated(partial(mice_set, design), SETS // 5), truths(design))


def fiml():
    """A DAG of Lm nodes beside full-information maximum likelihood, on airquality."""
    known = json.loads((MODELS / "reference.json").read_text())["fiml_airquality"]
    names, data = ["Solar", "Wind", "Temp"], pd.read_csv(MODELS / "airquality.csv")
    slopes, errors = (
        np.array([known[part][f"Ozone~{k}"] for k in names]) for part in ("coef", "se")
    )
    dag = TramDAG([Lm("Solar ~ Wind + Temp"), Lm("Ozone ~ Solar + Wind + Temp")])
    for seed in range(3):
        node = dag.fit(data, missing="impute", imputations=500, rng=seed)["Ozone"]
        distances = (node.outcome_params[names] - slopes) / errors
        print(
            "slopes, in errors:",
            distances.round(3).to_dict(),
            "errors:",
            (node.outcome_bse[names] / errors).round(3).to_dict(),
        )


def cohort(n):
    """Six numbers and two factors, each 15% missing."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(n, 7)) + 0.7 * rng.normal(size=(n, 1))
    data = pd.DataFrame(z[:, :5], columns=[f"x{k}" for k in range(1, 6)])
    data["f1"] = np.array(["a", "b", "c"])[np.digitize(z[:, 5], [-0.5, 0.5])]
    data["f2"] = np.array(["p", "q", "r", "s"])[np.digitize(z[:, 6], [-0.8, 0, 0.8])]
    data["y"] = z.sum(axis=1) / 3 + rng.logistic(size=n)
    return data.mask(rng.random(data.shape) < 0.15)


def seconds(work):
    began, used = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - began, time.process_time() - used


def speed():
    """Twenty imputations of 5,000 rows by 8 columns, with their fits, beside mice alone."""
    names = ["x1", "x2", "x3", "x4", "x5", "f1", "f2", "y"]
    dag = TramDAG([f"{name} ~ {' + '.join(names[:k]) or 1}" for k, name in enumerate(names)])
    node = Colr(f"y ~ {' + '.join(names[:-1])}", missing="impute")
    ways = {
        "one node": lambda d: node.fit(data=d),
        "complete DAG": lambda d: dag.fit(d, missing="impute"),
    }
    small, large = cohort(5000), cohort(50_000)
    code = (
        'd[d == ""] <- NA; d$f1 <- factor(d$f1); d$f2 <- factor(d$f2); '
        "cat(system.time(mice(d, 20, printFlag=FALSE))[[3]])"
    )
    peer, rows = np.median([float(in_r(code, small, "mice")) for _ in range(3)]), []
    for name, fit in ways.items():
        fit(cohort(500))  # compile
        wall, busy = np.median([seconds(partial(fit, small)) for _ in range(3)], axis=0)
        longer, longer_busy = seconds(partial(fit, large))
        figures = wall, peer, peer / wall, busy / wall, longer / wall, longer_busy / longer
        rows.append([name, *(f"{figure:.1f}" for figure in figures)])
    print_table(rows, ["", "seconds", "mice", "faster", "cores", "10 x rows", "cores there"])


if __name__ == "__main__":
    run_sections(__doc__, [fiml, coverage, clusters, mice, speed])
