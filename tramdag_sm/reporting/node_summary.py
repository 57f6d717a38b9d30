"""The summary of a fitted node."""

import math
from collections.abc import Iterator
from itertools import zip_longest

import pandas as pd

from tramdag_sm.fit.curves import smooth_frame
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.partial_dependence import importance_frame
from tramdag_sm.fit.wald import FTest
from tramdag_sm.reporting import wording
from tramdag_sm.reporting.report import (
    Report,
    TextTable,
    facts_table,
    interval_table,
    number,
    pvalue,
)

_RANKED, _FAINT = 10, 0.01  # the most rows of a ranking, and the least share of its top


def _statistic(z: float) -> str:
    return "" if math.isnan(z) else f"{z:.3f}"


def wald_table(frame: pd.DataFrame, alpha: float, title: str) -> TextTable:
    """Format a ``wald_frame``."""
    letter = frame.columns[2]
    tests = {letter: (letter, _statistic), "pvalue": (f"P>|{letter}|", pvalue)}
    return interval_table(frame, alpha, title, ("coef", "std err"), tests)


def smooth_table(fit: NodeFit, title: str = "") -> TextTable:
    """Format a row for each smooth term."""
    rows = (
        [label, f"{edf:.2f}", number(statistic), "" if math.isnan(df) else f"{df:.2f}", pvalue(p)]
        for label, edf, statistic, df, p in smooth_frame(fit).itertuples()
    )
    return TextTable(rows, ["smooth term", "edf", "chi2", "df", "P>chi2"], title)


def importance_tables(fit: NodeFit) -> Iterator[TextTable]:
    """Format the strongest parents and interactions of each term of many parents."""
    for label, frame in importance_frame(fit).groupby("term", sort=False):
        frame = frame[frame["importance"] > _FAINT * frame["importance"].max()].droplevel("term")
        sides = (
            frame["importance"][frame["kind"] == kind][:_RANKED]
            for kind in ("parent", "interaction")
        )
        pairs = zip_longest(
            *([(k, number(v)) for k, v in side.items()] for side in sides), fillvalue=("", "")
        )
        if rows := [(*parent, *interaction) for parent, interaction in pairs]:
            headers = ["parent", "importance", "interaction", "importance"]
            yield TextTable(rows, headers, f"Strongest in {label}", "lrlr")


def convergence(fit: NodeFit) -> str:
    """Say in a few words whether the solver converged."""
    unit = "epochs" if fit.report["method"] == "adam" else "iterations"
    return f"{fit.report['converged']} ({fit.report['iterations']} {unit})"


def criteria(loglik: float, df: float, nobs: float) -> tuple[float, float]:
    """Return AIC and BIC."""
    return 2 * df - 2 * loglik, math.log(nobs) * df - 2 * loglik


def likelihood_facts(loglik: float, aic: float, bic: float, pseudo: bool) -> list[tuple[str, str]]:
    """List the log-likelihood and, unless it is a pseudo-likelihood, the criteria."""
    if pseudo:
        return [("Pseudo-log-lik.", f"{loglik:.3f}")]
    return [("Log-Likelihood", f"{loglik:.3f}"), ("AIC", f"{aic:.3f}"), ("BIC", f"{bic:.3f}")]


def coefficient_tables(
    fit: NodeFit, alpha: float, baseline: bool, title: str = "", names: list[str] | None = None
) -> list[TextTable]:
    """Tabulate the coefficients; the baseline's only on request."""
    frame = fit.coefficient_frame(alpha)
    if names is not None:
        frame.index = [*names, *frame.index[len(names) :]]
    structure = fit.structure
    frame = frame.iloc[[*structure.linear_places, *range(structure.n_outer, len(frame) * baseline)]]
    tables = [wald_table(frame, alpha, title)] if len(frame) else []
    if structure.predictors.smooths:
        tables.append(smooth_table(fit, "" if tables else title))
    if structure.predictors.learnt:
        tables += importance_tables(fit)
    for name, derived in fit.derived_frames(alpha).items():
        shown = derived.drop(structure.smooth_names, errors="ignore")
        tables.append(wald_table(shown, alpha, name))
    return tables


def node_summary(
    fit: NodeFit,
    alpha: float,
    baseline: bool,
    title: str | None,
    yname: str | None,
    xname: list[str] | None,
) -> Report:
    """Build the summary of a lone node."""
    structure, counts = fit.structure, fit.counts
    covariance = wording.covariance_label(fit.cov_type, fit.n_clusters)
    left = wording.node_facts(fit, yname)
    left += [("Covariance Type", covariance), ("Converged", convergence(fit))]
    aic, bic = criteria(fit.loglik, fit.df, counts.nobs)
    right = likelihood_facts(fit.loglik, aic, bic, counts.has_sample_weights)
    right.append(("Df Model", f"{fit.df_model:.4g}"))
    if (test := fit.overall_test) is not None:
        law = "F" if isinstance(test, FTest) else "chi2"
        right.append((f"{test.method} {law} vs. empty", f"{test.statistic:.3f}"))
        right.append((f"{test.method} p-value", f"{test.pvalue:.3g}"))
    head = facts_table(left, right, title or f"{structure.kind.name} Results")
    notes = [f"Formula: {structure.formula}", *structure.notes(), *wording.special_notes(fit)]
    if structure.outcome.causes is not None:
        notes += wording.cause_notes(structure.outcome)
    return Report([head, *coefficient_tables(fit, alpha, baseline, names=xname)], notes)
