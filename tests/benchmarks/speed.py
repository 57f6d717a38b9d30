"""Time fits and queries beside their peers: python tests/benchmarks/speed.py [section ...]

A fit is timed from formula and DataFrame to standard errors, with the kernels compiled. Times are
medians of interleaved wall-clock repeats. Set TRAMDAG_PEER_PYTHON to an interpreter with tramdag.
TRAMDAG_PEER_RECIPES=stopped leaves out its published training recipe, which takes 8 minutes.
"""

import os
from functools import partial

import numpy as np
import peers
import statsmodels.formula.api as smf
import workloads
from statsmodels.miscmodels.ordinal_model import OrderedModel
from timing import (
    duration,
    medians,
    print_table,
    run_sections,
    share_row,
    speedup_row,
    timer,
    yes_no,
)

from tramdag_sm import Colr, Coxph, Polr, TramDAG, datasets

WIDE = f"y ~ {workloads.terms()}"


def node_timer(model, formula, df, **options):
    """Time a fit, after checking that it is one worth timing."""
    fit = model(formula, df).fit(**options)
    if model is not smf.ols and not fit.mle_retvals["converged"]:
        raise RuntimeError(f"{formula} did not converge")
    return timer(lambda: model(formula, df).fit(**options).bse, warm_up=False)


def fit_dag(make_dag, df):
    fit = make_dag().fit(df)
    if not fit.converged:
        raise RuntimeError(f"the DAG of {list(df)} did not converge")
    for name in df:
        fit[name].bse  # noqa: B018 (computed on first use)
    return fit


def ols():
    """Colr against least squares."""
    rows = []
    for work, formula, df, target in [
        ("birthwt", workloads.BIRTHWT, datasets.birthwt(), 0.7),
        ("1e6 rows, 10 covariates", WIDE, workloads.wide(1_000_000), 0.25),
    ]:
        ours, theirs = medians(node_timer(Colr, formula, df), node_timer(smf.ols, formula, df))
        rows.append(share_row(f"`Colr`, {work}", ours, "`smf.ols`", theirs, target))
    print_table(rows)


def robust():
    """Robust errors against those of least squares."""
    df, rows = workloads.wide(1_000_000), []
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": df.index.to_numpy() // 20}}
    for label, options in [("HC1", {"cov_type": "HC1"}), ("clusters of 20", clusters)]:
        ours, theirs = medians(*(node_timer(m, WIDE, df, **options) for m in (Colr, smf.ols)))
        rows.append(share_row(f"`Colr`, 1e6 rows, {label}", ours, "`smf.ols`", theirs))
    print_table(rows)


def ordinal():
    """Polr against other proportional-odds fitters."""
    df = workloads.wide_ordinal(100_000)
    fit = Polr(WIDE, df).fit()

    def check(peer, coef):
        if abs(coef - fit.params["x0"]) > 0.1 * fit.bse["x0"]:
            raise RuntimeError(f"{peer} gives {coef} for x0, and Polr {fit.params['x0']}")

    def ordered_model():
        model = OrderedModel.from_formula(WIDE, df, distr="logit")
        result = model.fit(method="bfgs", disp=False)
        check("OrderedModel", result.params["x0"])
        return result.bse

    def r_timer(fitter):
        def run():
            result = peers.r(fitter, df)
            check(fitter, result["coef"])
            return result["seconds"]

        return run

    rivals = [("`OrderedModel` (BFGS)", timer(ordered_model, warm_up=False), 250)]
    for fitter, target in [("rms::lrm", 10), ("ordinal::clm", None)]:
        if peers.has_r(fitter.split("::")[0]):
            rivals.append((f"R `{fitter}`", r_timer(fitter), target))
    ours, *others = medians(node_timer(Polr, WIDE, df), *(run for _, run, _ in rivals))
    print_table(
        speedup_row("`Polr`, 1e5 rows, 6 levels", ours, peer, theirs, target)
        for (peer, _, target), theirs in zip(rivals, others, strict=True)
    )


def levels():
    """Polr with thousands of levels."""
    df, formula = workloads.wages(), workloads.WAGES
    ours, theirs = medians(node_timer(Polr, formula, df), node_timer(smf.ols, formula, df))
    work = f"`Polr`, {len(df):,} wages, {df.wage.nunique():,} levels"
    print_table([share_row(work, ours, "`smf.ols`", theirs, 5)])


def censored():
    """Censored against uncensored fits."""
    df = workloads.wide_censored(1_000_000)
    share = 1 - df.event.mean()
    cases = {
        f"`Colr`, 1e6 rows, {share:.0%} right-censored": (Colr, "Surv(time, event)"),
        f"`Coxph`, 1e6 rows, {share:.0%} right-censored": (Coxph, "Surv(time, event)"),
        "`Colr`, 1e6 rows, all interval-censored": (Colr, "Interval(lower, upper)"),
    }
    exact, *others = medians(
        *(
            node_timer(model, f"{response} ~ {workloads.terms()}", df)
            for model, response in [(Colr, "duration"), *cases.values()]
        )
    )
    print_table(
        share_row(work, ours, "`Colr`, uncensored", exact, 2)
        for work, ours in zip(cases, others, strict=True)
    )


def kernel():
    """One pass for the log-likelihood, score and Hessian, against the machine's limit."""
    square = np.random.default_rng(0).random((2000, 2000))
    peak = 2 * 2000**3 / medians(timer(lambda: square @ square), repeats=9)[0]
    rows = []
    for n, p in [(1_000_000, 10), (200_000, 100)]:
        res = Colr(f"y ~ {workloads.terms(p)}", workloads.wide(n, p)).fit()
        work = timer(lambda res=res: res.model.problem.likelihood.evaluate(res.node.params))
        seconds = medians(work, repeats=25)[0]
        # The covariates' triangle, their shift, score and products with four basis functions,
        # and about 210 for the link and the baseline's own block.
        operations = p * (p + 2) + 12 * p + 210
        rate = operations * n / seconds
        cells = [f"{seconds / n * 1e9:.0f} ns", f"{operations:,}", f"{rate / 1e9:.0f}"]
        rows.append([f"{p}", *cells, f"{peak / 1e9:.0f}", f"{rate / peak:.0%}"])
    header = ["Covariates", "Time per row", "Operations per row", "GFLOP/s"]
    print_table(rows, [*header, "GFLOP/s of a matrix product", "Share"])


def dags():
    """Fitting a DAG (tramdag's fit gives no standard errors)."""

    def row(name, make_dag, df):
        ours, theirs = medians(
            timer(lambda: fit_dag(make_dag, df)), lambda: peers.tramdag("classical", df)["seconds"]
        )
        work = f"{name} DAG, {len(df):,} rows"
        return speedup_row(work, ours, "tramdag `fit_classical`", theirs, 1500)

    if peers.has_tramdag():
        vaca = row("VACA", lambda: TramDAG(workloads.VACA), workloads.vaca())
        print_table([vaca, row("Stroke", workloads.stroke_dag, workloads.stroke())])


def sample():
    """Sampling under an intervention."""
    if peers.has_tramdag():
        df = workloads.vaca()
        fit = TramDAG(workloads.VACA).fit(df)
        ours, theirs = medians(
            timer(lambda: fit.sample(100_000, do={"x2": 0}, rng=0)),
            lambda: peers.tramdag("sample", df)["seconds"],
        )
        work = "1e5 VACA draws under `do`"
        print_table([speedup_row(work, ours, "tramdag `sample`", theirs, 30)])


def effect():
    """A causal effect with its interval."""
    df, trial = workloads.stroke(), workloads.stroke_trial()

    def first_query(options):
        fit = fit_dag(workloads.stroke_dag, df)  # a new fit, so that no earlier query is cached
        return timer(lambda: fit.effect("mRS_3m <= 2", "T", **options).conf_int(), warm_up=False)()

    fit, rows = timer(lambda: fit_dag(workloads.stroke_dag, df)), []
    for name, options in {
        "doubly robust": {},
        "by the model": {"estimator": "model"},
        "in the trial's rows, with the check of overlap": {"population": trial},
    }.items():
        first_query(options)
        ours, fitting = medians(partial(first_query, options), fit)
        rows.append(share_row(f"Stroke risk difference, {name}", ours, "the DAG's fit", fitting, 3))
    print_table(rows)


def flexible(name, frames, our_models, target=100):
    """Print seconds and mean held-out log scores, ours beside each of tramdag's recipes."""
    train, held_out = frames

    def ours(formulas):
        def work():
            return fit_dag(lambda: TramDAG(formulas), train)

        scores = work().loglikeobs(held_out).mean()
        return {"seconds": medians(timer(work, warm_up=False), budget=5)[0], "log_scores": scores}

    def total(result):
        return sum(result["log_scores"][node] for node in train)

    results = {label: ours(formulas) for label, formulas in our_models.items()}
    if peers.has_tramdag():
        for recipe in os.environ.get("TRAMDAG_PEER_RECIPES", "published stopped").split():
            label = {"published": "published recipe", "stopped": "early stopping"}[recipe]
            results[f"tramdag, {label}"] = peers.tramdag(f"{name}-{recipe}", train, held_out)
    print_table(
        (
            [label, duration(result["seconds"]), f"{total(result):.4f}"]
            + [f"{result['log_scores'][node]:.4f}" for node in train]
            for label, result in results.items()
        ),
        ["Model", "Time", "Held-out log score", *train],
    )
    rows = []
    for label in our_models:
        for peer in list(results)[len(our_models) :]:
            speedup = results[peer]["seconds"] / results[label]["seconds"]
            gain = total(results[label]) - total(results[peer])
            met = yes_no(speedup >= target and gain >= 0)
            rows.append([label, peer, f"{speedup:,.0f}", f"{gain:+.4f}", met])
    header = ["Ours", "Compared with", "Times faster", "Gain in log score"]
    print_table(rows, [*header, f"{target} times faster and no worse"])


def triangle():
    """Smooth against neural terms on the sine triangle (minutes)."""
    formulas = ["x1 ~ 1", "x2 ~ x1", "x3 ~ x1 + cs(x2)"]
    flexible("triangle", workloads.triangle_sin(), {"`x1 + cs(x2)`": formulas})


def carefl():
    """Smooth against neural terms on CAREFL (minutes)."""
    models = {
        f"`{terms}`": ["x1 ~ 1", "x2 ~ 1", f"x3 ~ {terms}", f"x4 ~ {terms}"]
        for terms in ("cs(x1) + cs(x2)", "ci(x1, x2)")
    }
    flexible("carefl", workloads.carefl(), models)


if __name__ == "__main__":
    fits = [ols, robust, ordinal, levels, censored, kernel, dags]
    run_sections(__doc__, [*fits, sample, effect, triangle, carefl])
