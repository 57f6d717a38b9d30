"""Each query holds its answer to a second route or a truth, and returns it for the twin's check.

What is returned is the estimates and their standard errors.
"""

import re
import warnings
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tramdag_sm

from .design import QUERIES, RANDOM, is_answered
from .refusals import GROUPS
from .studies import FIXED, LIMITS, Study


def numbers(frame):
    return frame["estimate"].to_numpy(float), frame["std_err"].to_numpy(float)


def assert_predicted(study, frame, expected):
    """Predictions know the imputed values, and leave out a posterior's bootstrap of the rows."""
    found, errors = numbers(frame)
    share = 0.5 if any(map(study.has, RANDOM)) else 1e-4
    assert_allclose((found - expected) / errors, 0, atol=share)


def assert_near_truth(study, effect):
    estimates, errors = numbers(effect.potential_outcomes())
    assert (errors < 0.15).all()
    if "freq_weights" in study.case:  # copies of a row tell no more than the row
        errors = errors * np.sqrt(np.average(study.simulated.w, weights=study.simulated.w))
    assert (abs(estimates - list(study.truths.values())) < 4 * errors).all()


def coefficients(study):
    node = study.node
    table = node.summary_frame()
    assert table.estimate.to_numpy() == pytest.approx(node.params[table.index].to_numpy())
    if study.has("fixed") and not study.is_twin:
        held = table.filter(regex="(^|[12b]:)z$", axis=0)
        assert_allclose(held[["estimate", "std_err"]], [[FIXED, 0]] * max(len(held), 1))
    table = table.filter(regex=r"^(\w:)?(m|t|t\[.*\])$", axis=0)
    if study.has("use_t") or study.has("jackknife"):
        own = study.one_cause.summary_frame().filter(regex=r"^(\w:)?m$", axis=0)
        df = own.get("df", study.one_cause.df_resid_inference)
        assert_allclose(own.upper - own.estimate, stats.t.isf(0.025, df) * own.std_err)
        assert_allclose(own.pvalue, 2 * stats.t.sf(abs(own.t), df))
    return numbers(table)


def predictions(study):
    rows = study.simulated.head(4)
    if study.has("bounds"):
        ends = study.one_cause.predict(rows, "quantile", [1e-12, 1 - 1e-12], **study.draws)
        assert LIMITS[0] <= ends.min(axis=None) and ends.max(axis=None) <= LIMITS[1]
    found = study.prediction(rows)
    return np.ravel(found.predicted), np.ravel(found.se)


def with_default(study, ask, effect):
    """Beside random effects the default may adjust for the groups, if the rows are in memory."""
    frames = [effect.summary_frame()]
    if study.case & {*GROUPS.split()} and "dask" not in study.case:
        frames.append(ask().summary_frame())
        (model, _), (default, errors) = map(numbers, frames)
        assert (abs(default - model) < 2 * errors).all()  # no group confounds
    return numbers(pd.concat(frames))


def g_formula(study):
    effect = study.effect("t", estimator="model")
    expected = [study.mean(study.risks(t)) for t in study.arms]
    assert_predicted(study, effect.potential_outcomes(), expected)
    assert_near_truth(study, effect)
    return with_default(study, partial(study.effect, "t"), effect)


def weighting(study):
    effect = study.effect("t", estimator="weighting")
    assert_near_truth(study, effect)
    return numbers(effect.summary_frame())


def augmented(study):
    effect = study.effect("t", estimator="augmented")
    assert_near_truth(study, effect)
    return numbers(effect.summary_frame())


def among(study):
    arm = study.arms[-1]
    effect = study.effect("t", estimator="model", among=arm if arm == "C" else "treated")
    expected = [study.mean(study.risks(t), study.people.t == arm) for t in study.arms]
    assert_predicted(study, effect.potential_outcomes(), expected)
    return numbers(effect.summary_frame())


def regimes(study):
    first, last = study.arms[0], study.arms[-1]
    plans = {"neither": {"t": first, "m": 0}, "both": {"t": last, "m": 1}}
    effect = study.effect(regimes=plans, estimator="model")
    expected = [study.mean(study.risks(t, m=m)) for t, m in [(first, 0), (last, 1)]]
    assert_predicted(study, effect.potential_outcomes(), expected)
    return with_default(study, partial(study.effect, regimes=plans), effect)


def rule(study):
    first, last = study.arms[0], study.arms[-1]
    plans = {"none": {"t": first}, "some": {"t": lambda row: np.where(row.x > 0, last, first)}}
    effect = study.effect(regimes=plans, estimator="model")
    gains = (study.risks(last) - study.risks(first)) * (study.people.x > 0)
    assert_predicted(study, effect.summary_frame(), study.mean(gains))
    return numbers(effect.summary_frame())


def mediation(study):
    first, last = study.arms[0], study.arms[-1]
    given = study.population | study.draws
    ask = partial(study.fit.mediation, study.event, "t", (first, last), **given)
    parts = ask(estimator="model")
    low, cross, high = (
        study.mean(study.risks(*arms)) for arms in [(first,), (last, first), (last,)]
    )
    assert_predicted(study, parts.summary_frame(), [high - low, cross - low, high - cross])
    return with_default(study, ask, parts)


def conditional_effects(study):
    first, last, rows = study.arms[0], study.arms[-1], study.simulated.head(4)
    each = study.fit.conditional_effects(
        study.event, "t", (first, last), population=rows, **study.draws
    )
    gains = study.risks(last, rows=rows) - study.risks(first, rows=rows)
    assert_predicted(study, each, gains)
    return numbers(each)


def sensitivity(study):
    """The E-value has a closed form, and bounds lie evenly about the estimate."""
    estimator = "augmented" if is_answered(study.case | {"augmented"}) else "model"
    effect = study.effect("t", (study.arms[0], study.arms[-1]), estimator=estimator)
    found, risks = effect.sensitivity(), effect.potential_outcomes().estimate
    ratio = risks.max() / risks.min()
    assert_allclose(found.e_value, ratio + np.sqrt(ratio * (ratio - 1)), rtol=0.01)
    if effect.estimator == "model":
        return numbers(effect.summary_frame())
    bounds = effect.sensitivity(strength=(found.robustness_value,) * 2).bounds.iloc[0]
    ends = np.array([bounds.lower, bounds.upper])
    assert_allclose(ends, sorted([0, 2 * effect.estimate]), atol=0.01 * effect.bse)
    return ends, np.full(2, 2 * effect.bse)


def balance(study):
    """The arms' means are those of the rows, and then those under the fit's `weights`."""
    found = study.fit.balance("t", **study.population).loc["x"]
    before, after = ([found[f"mean {t} {k}"] for t in study.arms] for k in ("before", "after"))
    if not study.has("imputed"):
        people, rows = study.people, study.rows
        assert_allclose(before, [study.mean(people.x, people.t == t) for t in study.arms])
        weights = study.fit.weights("t", **study.population).reindex(rows.index).fillna(0)
        weights *= ~rows.id.duplicated() * (rows.w if study.has("freq_weights") else 1)
        means = [np.average(rows.x.fillna(0), weights=weights * (rows.t == t)) for t in study.arms]
        assert_allclose(after, means)
    return np.r_[before, after], np.full(2 * len(after), np.sqrt(len(after) / study.n))


def check(study):
    """The model is right, so nothing fails by far. The twin is asked for one of the tests."""
    is_tested = not study.case & {"multinom", "ridge"}
    if study.is_twin and is_tested:
        return np.sqrt(study.one_cause.test_constant_shift("m").statistic.to_numpy()), np.ones(1)
    table = study.fit.check()
    assert (table.query("check == 'convergence'").verdict == "pass").all()
    if "freq_weights" not in study.case:  # copies of a row are no draws from the model
        assert not (table.pvalue_adjusted < 1e-4).any()
    if study.has("crossed"):  # no groups of rows are independent
        by_arm = table[table.node.str.startswith("y") & table.check.str.endswith("by arm")]
        assert set(by_arm.verdict) == {"untested"}
    if is_tested:
        own = table.query("node in ['y', 'y[1]'] and term == 'm' and check == 'constant shift'")
    else:
        own = table.query("node == 'y' and term == 'x' and statistic >= 0").sort_values("check")
        assert own.empty == study.has("ridge") or "linear" not in study.case
    return np.sqrt(own.statistic.to_numpy(float)), np.ones(len(own))


def table(study):
    effect = study.effect("t", contrast="ratio", estimator="model")
    cells = effect.table(decimals=4).as_frame()
    for column, frame in [
        (cells.iloc[:, 1], effect.potential_outcomes()),
        (cells.iloc[1:, 2], effect.summary_frame()),
    ]:
        printed = [[float(k) for k in re.findall(r"\d+\.\d+", cell)] for cell in column]
        assert_allclose(printed, frame[["estimate", "lower", "upper"]], atol=5.1e-5)
    return numbers(effect.summary_frame())


def bands(study):
    """A simultaneous band lies between the pointwise one and Bonferroni's."""
    found = study.prediction(study.simulated.head(4))
    levels = study.effect("t", estimator="model").potential_outcomes
    for interval, count in [
        (lambda *a, **k: found.conf_int(*a, **k).reshape(-1, 2), 4),
        (lambda *a, **k: levels(*a, **k)[["lower", "upper"]].to_numpy(), len(study.arms)),
    ]:
        band = np.diff(interval(simultaneous=True))
        assert (np.diff(interval()) < band).all()
        assert (band < 1.02 * np.diff(interval(0.05 / count))).all()
    return numbers(levels())


def effect_curve(study):
    """The mediator only shifts the outcome, so its curve is its coefficient."""
    node = study.one_cause
    row = study.simulated.head(1).assign(g="p")
    curve = node.varying_effect("m", (0, 1), at=[1, 2], exog=row)
    expected = node.summary_frame().loc["m", ["estimate", "lower", "upper"]].to_numpy(float)
    assert_allclose(curve.estimate, expected[0], rtol=1e-3 if study.has("imputed") else 1e-6)
    assert_allclose(curve, [expected] * 2, atol=0.1 * node.bse["m"])
    return curve.estimate.to_numpy(), np.full(2, node.bse["m"])


def to_arviz(study):
    """The draws' mean log-likelihood is under its maximum by about half the parameters."""
    if study.is_twin:
        return numbers(study.node.summary_frame().filter(regex=r"^(\w:)?m$", axis=0))
    pytest.importorskip("arviz")
    found = study.fit.to_arviz(log_likelihood=not study.has("saved"))
    if not study.has("saved"):
        (pointwise,) = found.log_likelihood.data_vars.values()
        assert pointwise.shape[-1] == study.twin.rows.id.nunique()
        best = study.twin.fit.llf
        assert -study.fit.params.size < pointwise.mean(("chain", "draw")).sum() - best < 1
    draws = found.posterior["y" if study.is_dag else "params"][0]
    draws = draws.to_pandas().filter(regex=r"^(\w:)?m$")
    return draws.mean().to_numpy(), draws.std().to_numpy()


def queries_of(case):
    return [coefficients, predictions, *(globals()[name] for name in QUERIES if name in case)]


@contextmanager
def strict_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for name in ("ExtrapolationWarning", "OverlapWarning", "MissingDataWarning"):
            warnings.simplefilter("ignore", getattr(tramdag_sm, name))
        yield


def tolerances(case):
    """Return how far an estimate may be from the twin's, and its error, in standard errors."""
    if case & RANDOM:
        return 1.0, 0.35
    if case & {"cs", "cs_by", "ci", "cs_many", "ridge"}:  # penalties are chosen to a tolerance
        return 0.1, 0.05
    # Adam stops within 0.03 errors, and small-sample corrections count episodes.
    if case & {"adam", "subject"}:
        return 0.03, 0.05
    return 0.01, 0.01


def assert_same(study, query):
    (found, errors), (expected, twin_errors) = query(study), query(study.twin)
    of_estimates, of_errors = tolerances(study.case)
    assert (twin_errors > 0).all() and np.isfinite(twin_errors).all()
    assert_allclose((found - expected) / twin_errors, 0, atol=of_estimates, err_msg=query.__name__)
    assert_allclose(errors, twin_errors, rtol=of_errors, err_msg=query.__name__)


def assert_right(case, folder, seed=0):
    study = Study(case, folder, seed)
    with strict_warnings():
        for query in queries_of(case):
            assert_same(study, query)
