"""A scan for the covariates with which a treatment's effect varies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from tramdag_sm.errors import check_choice
from tramdag_sm.fit.binding import rebind
from tramdag_sm.fit.curves import smooth_frame
from tramdag_sm.fit.estimate import estimate
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.formula.code import possible_columns
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.calls import ComplexShift
from tramdag_sm.inference.pooling import mean_frame, pooled_tests
from tramdag_sm.rows.dependence import Dependence


def _code(name: str, factors: Sequence[Factor]) -> str:
    """Spell a column as a factor: a category, if the model has it as one."""
    code = name if name.isidentifier() else f"Q({name!r})"
    spellings = (f.name for f in factors if f.levels and f.expression.variables == [name])
    return f"C({code})" if any(spelling.startswith("C(") for spelling in spellings) else code


def _test(fit: NodeFit, treatment: str, candidate: str) -> list[float]:
    """Refit with the treatment's effect varying with ``candidate``, and test that it does."""
    problem, factors = fit.require_rows("The scan"), fit.structure.predictors.factors
    formula, sample, dependence = problem.specification.formula, problem.sample, fit.dependence
    term = ComplexShift((_code(candidate, factors),), _code(treatment, factors))
    pair = {treatment, candidate}

    def reads(codes: Sequence[str]) -> set[str]:
        return {name for code in codes for name in possible_columns(code)} - {"np"}

    # The new term takes over any interaction of the two, and leaves the mean effect out.
    shift = [codes for codes in formula.shift if reads(codes) != pair]
    if candidate in sample.selection.blanks.allowed:  # its rows with blanks are dropped
        shift = [codes for codes in shift if reads(codes) != {candidate}]
    shift += [] if {treatment} in map(reads, shift) else [term.codes[1:]]
    smooths = [
        s for s in formula.smooths if not isinstance(s, ComplexShift) or reads(s.codes) != pair
    ]
    # A term of many parents would explain the variation itself. The others keep their form.
    smooths = [s for s in smooths if not (s.is_learnt and s.by and reads([s.by]) == {treatment})]
    smooths += (s.without_by() for s in formula.smooths if s.is_learnt and s not in smooths)
    formula = replace(formula, shift=tuple(shift), smooths=(*smooths, term))
    sample = sample.completing(candidate)
    dependence = dependence and dependence.take(problem.sample.places(sample))
    larger = rebind(replace(problem.specification, formula=formula), sample)
    larger = larger.with_blocks([block for block, _ in fit.structure.predictors.learnt])
    refit = estimate(larger, None, dependence).with_dependence(dependence or Dependence())
    refit.issue_warnings()
    return [refit.counts.nobs, *smooth_frame(refit).loc[term.label]]


def scan_modifiers(
    fit: NodeFit, treatment: str, candidates: Sequence[str] | str | None, adjust: str
) -> pd.DataFrame:
    """Test each candidate separately, and rank them."""
    predictors = fit.structure.predictors
    shifting = [name for block in predictors.shift.blocks for name in block.variables]
    check_choice("treatment", treatment, dict.fromkeys(shifting))
    if candidates is None:
        candidates = [v for v in predictors.variables if v not in (treatment, predictors.offset)]
    names = list(dict.fromkeys([candidates] if isinstance(candidates, str) else candidates))
    if not names or {treatment, *fit.structure.outcome.variables}.intersection(names):
        raise ValueError("The scan needs `candidates` other than the treatment and the outcome.")

    def scan(one: NodeFit) -> pd.DataFrame:
        rows = [_test(one, treatment, name) for name in names]
        return pd.DataFrame(rows, names, ["nobs", "edf", "statistic", "df", "pvalue"])

    if fit.pooling is None:
        frame = scan(fit)
    else:
        each = fit.over_imputations("The scan", scan)
        frame = pooled_tests(each).assign(edf=mean_frame(each)["edf"])
    adjusted = multipletests(frame["pvalue"].fillna(1.0), method=adjust)[1]
    frame["pvalue_adjusted"] = np.where(frame["pvalue"].isna(), np.nan, adjusted)
    return frame.sort_values(["pvalue", "statistic"], ascending=[True, False])
