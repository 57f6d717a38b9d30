"""Tests of the edges that a graph leaves out."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from tramdag_sm.causal.network import Network
from tramdag_sm.fit.binding import rebind
from tramdag_sm.fit.estimate import estimate
from tramdag_sm.fit.groups import of_node
from tramdag_sm.fit.pooling import over_imputations
from tramdag_sm.fit.rubin import pooled_test
from tramdag_sm.fit.search.rounds import with_learnt_terms
from tramdag_sm.fit.wald import ChiSquare, FTest
from tramdag_sm.formula.code import spelled
from tramdag_sm.inference.checks.advice import formula_of, written
from tramdag_sm.inference.checks.node import is_testable
from tramdag_sm.inference.checks.table import Check
from tramdag_sm.inference.comparison import drop_test
from tramdag_sm.progress import progress_bar

_MAX_DUMMIES = 10  # an ordinal parent with more levels enters as one number


def _code(network: Network, parent: str) -> str:
    """The term by which ``parent`` enters: a factor if any model treats it as one."""
    structure, quoted = network.structures.get(parent), f"Q({parent!r})"
    if structure is not None:
        is_few = structure.has_levels and structure.atoms.size <= _MAX_DUMMIES
        is_factor = is_few or not structure.outcome.ordered
    else:
        factors = (f for s in network.structures.values() for f in s.predictors.factors)
        declared = (f for f in factors if f.levels is not None and f.name.startswith("C("))
        is_factor = any(f.expression.variables == [parent] for f in declared)
    return f"C({quoted})" if is_factor else quoted


def _test(network: Network, parent: str, child: str, by_score: bool = False) -> ChiSquare:
    """Refit ``child`` with a shift by ``parent``, and test that shift.

    With clusters, Wald's test rejects too often far in its tail, and one ``by_score`` does not.
    """
    problem, code = network.nodes[child].require_rows("The test"), _code(network, parent)
    specification, sample = problem.specification, problem.sample
    formula = replace(specification.formula, shift=(*specification.formula.shift, (code,)))
    sample = sample.completing(parent)
    larger = rebind(replace(specification, formula=formula), sample)
    assert network.dependence is not None and network.sample is not None
    dependence = network.dependence.take(network.sample.places(sample))
    if network.nodes[child].cov_type != "nonrobust":
        dependence = of_node(dependence, larger.structure)
    fit = estimate(with_learnt_terms(larger, dependence), None, dependence)
    if not fit.report["converged"]:
        raise ValueError("The fit with this edge did not converge.")
    places = np.array(fit.structure.terms[code])
    if dependence.cov_type == "nonrobust" and fit.penalties is None:
        assert fit.problem is not None
        without = fit.refit(places, fit.problem.start()).sums.loglik
        test = ChiSquare(max(2 * (fit.objective - without), 0.0), places.size, "LR")
        return fit.calibrated(test, fit.problem.likelihood, fit.params, places, fit.regularizer)
    fit = fit.with_dependence(dependence)
    if by_score and fit.cov_type not in ("nonrobust", "jackknife"):
        return drop_test(fit, places)
    if set(places) & set(fit.separated):
        raise ValueError("The edge's coefficient is infinite.")
    selected = np.equal.outer(places, np.arange(fit.params.size)).astype(float)
    return fit.wald(fit.params[places], selected)


def _pooled(network: Network, parent: str, child: str) -> ChiSquare:
    def of_one(k: int) -> ChiSquare:
        return _test(network.completed(k), parent, child)

    return pooled_test(over_imputations(of_one, len(network.completions), False))


def _absent_edges(network: Network) -> list[tuple[str, str]]:
    graph = network.graph
    censored = [k for k in graph.order if network.structures[k].outcome.kind != "plain"]
    causes = [k for k in graph.variables if k not in censored]  # a censored node has no children
    return [
        (parent, key)
        for child in graph.order
        for parent in (causes if child in censored else causes[: causes.index(child)])
        if parent not in graph.parents[child]
        for key in network.members[child]
    ]


def missing_edge_checks(network: Network) -> Iterator[tuple[str, Check]]:
    """Yield each absent edge's child, with the check of that edge."""
    for parent, child in _absent_edges(network):
        if is_testable(fit := network.nodes[child]):
            formula, code = formula_of(fit), _code(network, parent)
            code = code.replace(f"Q({parent!r})", spelled(parent))
            advice = (
                f"{child!r} depends on {parent!r} given its parents. If that is a cause, write "
                f"{written(fit, shift=(*formula.shift, (code,)))}. Else look for a hidden "
                "common cause, a reversed edge or a wrong functional form."
            )
            test = partial(_test, network, parent, child, by_score=True)
            yield child, Check.of_test("missing edge", parent, test, advice)


def missing_edge_tests(network: Network, method: str, progress: bool) -> pd.DataFrame:
    """Test each absent edge from an earlier variable to a later node."""
    for fit in network.nodes.values():
        fit.require_rows("Testing the missing edges")
    multipletests([0.5], method=method)  # refuse an unknown method before the work
    rows = []
    for parent, child in progress_bar("Missing edges", _absent_edges(network), show=progress):
        try:
            test = (
                _test(network, parent, child)
                if network.pooling is None
                else _pooled(network, parent, child)
            )
            name = f"{test.method} F" if isinstance(test, FTest) else test.method
            rows.append((parent, child, name, test.statistic, test.df, test.pvalue, ""))
        except ValueError as error:  # such as a parent that the others determine
            rows.append((parent, child, "", np.nan, np.nan, np.nan, str(error)))
    columns = ["parent", "child", "test", "statistic", "df", "pvalue", "note"]
    frame = pd.DataFrame(rows, columns=columns)
    frame.insert(6, "pvalue_adjusted", np.nan)
    if len(tested := frame["pvalue"].dropna()):
        frame.loc[tested.index, "pvalue_adjusted"] = multipletests(tested, method=method)[1]
    return frame.sort_values("pvalue", kind="stable", ignore_index=True)
