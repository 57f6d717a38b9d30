"""Pooling estimates, tables of tests and checks over imputations."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.fit.rubin import Between, pooled_test
from tramdag_sm.fit.wald import ChiSquare
from tramdag_sm.inference.checks.table import VERDICTS, Check, Finding
from tramdag_sm.inference.estimates import Estimates, Reciprocals, to_scale
from tramdag_sm.optimize.curvature import positive_part


def pooled_estimates(
    each: Sequence[Estimates], complete_df: float, excess: Estimates | None = None
) -> Estimates:
    """Apply Rubin's rules, to ratios on the log scale. The covariance of ``excess`` is added."""
    if isinstance(first := each[0], Reciprocals):
        inner = [getattr(found, "differences", None) for found in (*each, excess)]
        return Reciprocals.of(pooled_estimates(inner[:-1], complete_df, inner[-1]))  # type: ignore[arg-type]
    scale = "log" if first.scale == "log" else "identity"

    def scaled(found: Estimates) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = to_scale(scale, found.values)
        return values, found.covariance * slopes * slopes[:, None]

    with np.errstate(all="ignore"):  # an E-value may ask for the ratio of a zero risk
        values, covariances = map(np.array, zip(*map(scaled, each), strict=True))
        own = np.mean([found.df for found in each], axis=0)  # random effects may leave fewer
        between, mean = Between.of(values, np.minimum(complete_df, own)), values.mean(axis=0)
        covariance = covariances.mean(axis=0) + between.covariance
        if excess is not None and np.isfinite(total := covariance + scaled(excess)[1]).all():
            rubin, covariance = covariance, positive_part(total)
            between = between.within(covariance, covariance - rubin)
        slopes = np.exp(mean) if scale == "log" else np.ones(mean.size)
        return replace(
            first,
            values=slopes if scale == "log" else mean,
            covariance=covariance * slopes * slopes[:, None],
            t_df=complete_df,
            draws=None,
            between=replace(between, deviations=between.deviations * slopes[:, None]),
        )


def mean_frame(frames: Iterable[Any]) -> Any:
    """Average some Series or frames. Levels have no average, so they take their median."""
    first, *others = each = list(frames)
    if not others:
        return first
    if all(dtype.kind in "fiu" for dtype in pd.DataFrame(first).dtypes):
        return sum(others, first) / len(each)
    if first.ndim == 2:
        return pd.concat({k: mean_frame(part[k] for part in each) for k in first}, axis=1)
    codes = np.sort([part.cat.codes for part in each], axis=0)[len(each) // 2]
    return pd.Series(
        pd.Categorical.from_codes(codes, dtype=first.dtype), first.index, name=first.name
    )


def pooled_tests(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Pool tables of the same chi-squared tests, with a ``statistic`` and ``df`` in each row."""
    pooled = frames[0].astype({"df": float})
    for label in pooled.index:
        rows = [frame.loc[label] for frame in frames]
        test = pooled_test(
            [ChiSquare(row["statistic"], row["df"], row.get("method")) for row in rows]
        )
        pooled.loc[label, ["statistic", "df", "pvalue"]] = test.statistic, test.df, test.pvalue
        if "method" in pooled:
            pooled.loc[label, "method"] = test.method
    return pooled


def _pooled_findings(checks: Sequence[Check]) -> list[Finding]:
    by_term: dict[str, list[Finding]] = {}
    for finding in (finding for check in checks for finding in check.findings()):
        by_term.setdefault(finding.term, []).append(finding)
    pooled = []
    tests: dict[int, ChiSquare] = {}
    for found in by_term.values():
        tested = [each for each in found if each.test is not None]
        if len(tested) < max(len(checks) / 2, 2):
            worst = min(
                found, key=lambda each: (each.test is not None, VERDICTS.index(each.verdict))
            )
            pooled.append(replace(worst, test=None))
            continue
        # Rows that shared a test still do, so that it counts once.
        test = tests.setdefault(id(tested[0].test), pooled_test([each.test for each in tested]))  # type: ignore[misc]
        observed, fitted = np.mean([(each.observed, each.fitted) for each in tested], axis=0)
        pooled.append(replace(tested[0], test=test, observed=observed, fitted=fitted))
    return pooled


def pooled_checks(each: Sequence[Sequence[Check]]) -> list[Check]:
    """Join the checks that the imputations have in common."""
    alike: dict[tuple[str, str], list[Check]] = {}
    for check in (check for checks in each for check in checks):
        alike.setdefault((check.name, check.term), []).append(check)
    return [Check(*key, partial(_pooled_findings, checks)) for key, checks in alike.items()]
