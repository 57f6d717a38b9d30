"""The checks that suit a node of any family."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.errors import listing
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.wald import ChiSquare
from tramdag_sm.inference.checks.advice import smoothed
from tramdag_sm.inference.checks.arms import arm_checks
from tramdag_sm.inference.checks.table import Check, Finding
from tramdag_sm.inference.hypothesis import Hypothesis

_KNOTS = np.array([0.05, 0.35, 0.65, 0.95])  # the usual quantiles for a restricted cubic spline
_WIDEST = 16  # columns of a term whose groups' means are tested


def _solver_checks(fit: NodeFit) -> Iterator[Check]:
    names, report = fit.structure.param_names, fit.report
    stopped = (
        f"The fit stopped early ({report['stop_reason']}), so none of its terms is tested. Refit "
        "by method='newton' with a larger `maxiter`, or with fewer terms."
    )
    yield Check.known(
        "convergence", Finding("", stopped, None, "pass" if report["converged"] else "fail")
    )
    if fit.require_rows("").specification.ridge is not None:
        shrunk = "Tests would take the shrinkage for a misfit. Check the model without its ridge."
        yield Check.known("ridge", Finding("", shrunk))
    infinite = (
        f"Its estimate is infinite. Merge rare levels, or use `{fit.structure.finite_fits[0]}`."
    )
    inflated = (
        "Variance inflation is over 1000, so the errors are large. Centre the variable before "
        "taking powers or products, or drop a column. Predictions are unaffected."
    )
    for name, places, verdict, advice in (
        ("separation", fit.separated, "fail", infinite),
        ("collinearity", fit.collinear, "warning", inflated),
    ):
        term = listing(names[k] for k in places)
        yield Check.known(name, Finding(term, advice, None, verdict if places else "pass"))


def spline_columns(x: Array, weights: Array) -> Array:
    """Return the curved columns of a restricted cubic spline, by rows."""
    values, codes = np.unique(x, return_inverse=True)
    shares = np.bincount(codes, weights).cumsum() / weights.sum()
    knots = np.unique(values[shares.searchsorted(_KNOTS)])
    if knots.size < 3:  # most rows share a value
        knots = np.unique(np.quantile(values, _KNOTS, method="nearest"))
    cubes = np.maximum((x - knots[:, None]) / np.ptp(knots), 0.0) ** 3
    differences = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return differences[:-1] - differences[-1]


def _linearity_test(fit: NodeFit, x: Array) -> ChiSquare:
    columns = spline_columns(x, fit.require_rows("").sample.row_weights)
    return Hypothesis.adding(fit, *fit.extended(columns, columns[:0])).best_test()


def _linearity_checks(fit: NodeFit) -> Iterator[Check]:
    """Check each number that has a term of its own, once, unless it already has a curve."""
    blocks, table = fit.structure.predictors.shift.blocks, fit.require_rows("").sample.table
    curves = (b for b in blocks if b.is_smooth or (len(b.factors) == 1 and b.factors[0].width > 1))
    done = [{name} for block in curves for name in block.variables]
    for block in blocks:
        factor, variables = block.factors[0], block.variables
        is_line = len(block.factors) == len(block.names) == 1 and factor.levels is None
        if not is_line or block.is_smooth or {*variables} in done:
            continue
        if np.unique(x := np.asarray(factor.values(table), float).ravel()).size > 2:
            done.append({*variables})
            advice = f"Its effect is curved. Write {smoothed(fit, factor)}."
            yield Check.of_test("linearity", block.term, partial(_linearity_test, fit, x), advice)


def _group_checks(fit: NodeFit) -> Iterator[Check]:
    """Test that a term acts alike within and between groups (Mundlak 1978)."""
    predictors, sample = fit.structure.predictors, fit.require_rows("").sample
    weights, table = sample.row_weights, sample.table

    def test(means: Array) -> ChiSquare:
        return Hypothesis.adding(fit, *fit.extended(means, means[:0])).score_test()

    codes = dict(
        zip((t.grouping for t in predictors.random), predictors.group_codes(table), strict=True)
    )
    blocks = [b for b in predictors.shift.blocks if not b.is_smooth and 0 < len(b.names) <= _WIDEST]
    for (grouping, groups), block in product(codes.items(), blocks):
        columns = np.array([*block.columns({f: f.values(table) for f in block.factors})], float)
        totals = np.array([np.bincount(groups, weights * column) for column in columns])
        means = (totals / np.bincount(groups, weights))[:, groups]
        between, spread = means.std(axis=1), columns.std(axis=1)
        if (varies := (between > 1e-6 * spread) & (between < (1 - 1e-9) * spread)).any():
            advice = (
                f"Its effect between the groups of {grouping!r} is not that within them, so the "
                "groups' effects may confound it. Add its mean in each group as a covariate."
            )
            yield Check.of_test(
                "group effects", f"{block.term} | {grouping}", partial(test, means[varies]), advice
            )


def is_testable(fit: NodeFit) -> bool:
    """Whether the fit is at its maximum, with no ridge to bias it on purpose."""
    return fit.report["converged"] and fit.require_rows("").specification.ridge is None


def node_checks(
    fit: NodeFit, treatment: str | None, of_family: Callable[[], Iterable[Check]]
) -> list[Check]:
    """List a node's checks, with those ``of_family``."""
    if fit.problem is None:
        raise ValueError(
            "`check` needs the fitted rows, which were removed from this result. Fit again, or "
            "save with `remove_data=False`."
        )
    fit.require_rows("`check`")
    if not is_testable(fit):
        return list(_solver_checks(fit))
    return [
        *_solver_checks(fit),
        *_linearity_checks(fit),
        *_group_checks(fit),
        *of_family(),
        *arm_checks(fit, treatment),
    ]
