"""Estimates with pointwise intervals: a node's distributions as curves, and forest plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.errors import check_choice
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.prediction import rows_for
from tramdag_sm.inference.prediction import get_prediction
from tramdag_sm.node.structure import Structure
from tramdag_sm.reporting.canvas import (
    Axes,
    axes,
    band,
    dodge,
    label_outcome,
    settings,
    text,
    whiskers,
)
from tramdag_sm.rows.sample import OFFSET
from tramdag_sm.rows.table import as_frame, factorize, is_number

_MAX_CURVES, _POINTS = 12, 200
TITLES = {
    "pdf": "density",
    "prob": "probability",
    "cdf": "P({name} \N{LESS-THAN OR EQUAL TO} y)",
    "sf": "P({name} > y)",
    "hazard": "hazard",
    "cumhazard": "cumulative hazard",
    "trafo": "transformation (latent scale)",
}


def curve_title(which: str, structure: Structure, name: str) -> str:
    """Name a curve, and call none a probability that has other causes censored."""
    if not structure.outcome.censors_causes or which == "trafo":
        return TITLES[which].format(name=text(name))
    if which.endswith("hazard"):
        return f"cause-specific {TITLES[which]}"
    return {"pdf": "density", "sf": "survival"}.get(which, "risk") + structure.outcome.proviso


def typical_value(fit: NodeFit, name: str) -> Any:
    """Return a variable's weighted median, or its most common level."""
    sample = fit.require_rows(f"A typical value of {name!r}").sample
    column = sample.table[name]
    codes, levels = factorize(column)
    episodes = fit.structure.episodes
    weights = sample.row_weights * (episodes.subject is None or episodes.first_of(sample))
    totals = np.bincount(codes.astype(np.intp) + 1, weights)[1:]  # a blank is -1
    middle = np.searchsorted(totals.cumsum(), totals.sum() / 2)
    return levels[middle if is_number(column) else totals.argmax()]


def _profiles(fit: NodeFit, exog: Any) -> tuple[pd.DataFrame, list[str], dict[str, Any]]:
    """Complete the rows with typical values. Also returns their labels, and those values."""
    predictors = fit.structure.predictors
    if exog is None:  # one curve for each stratum
        names = [v for factor in predictors.strata.factors for v in factor.expression.variables]
        exog = pd.DataFrame(index=[0])
        if names:
            problem = fit.require_rows("A curve for each stratum")
            strata = np.asarray(problem.likelihood.covariates.stratum)
            first = np.unique(strata, return_index=True)[1]
            exog = pd.DataFrame({name: problem.sample.table[name][first] for name in names})
    frame = as_frame(exog)
    if isinstance(exog, dict) or not frame.columns.isin(predictors.variables).any():
        for name in frame.columns if predictors.variables else ():
            check_choice("variable", name, predictors.variables)
    if not 1 <= len(frame) <= _MAX_CURVES:
        raise ValueError(f"A plot takes 1 to {_MAX_CURVES} rows, one a curve, not {len(frame)}.")
    given = [name for name in predictors.variables if name in frame.columns]
    absent = [name for name in predictors.variables if name not in given and name != OFFSET]
    typical = {name: typical_value(fit, name) for name in absent}
    varying = [name for name in given if frame[name].nunique() > 1]
    labels = [text(label) for label in frame.index]
    if 1 <= len(varying) <= 3 and not pd.api.types.is_string_dtype(frame.index):
        labels = [settings(row) for row in frame[varying].to_dict("records")]
    return frame[given].assign(**typical), labels, typical


def outcome_grid(structure: Structure, low: float, high: float, count: int = _POINTS) -> Array:
    """Return the outcome's numbers at which to draw a curve from ``low`` to ``high``."""
    atoms = structure.atoms[structure.atoms <= structure.follow_up]
    if (steps := structure.steps(high, 4 * count)) is not None:
        return steps
    if structure.is_discrete:
        return atoms if atoms.size <= _POINTS else atoms[(atoms >= low) & (atoms <= high)]
    high = min(high, structure.follow_up)
    inside = atoms[(atoms >= low) & (atoms <= high)]
    before = np.nextafter(inside, -np.inf)  # so that jumps are upright
    return np.unique(np.r_[np.linspace(low, high, count), inside, before])


def between_masses(structure: Structure, grid: Array) -> Array:
    """Drop the points of ``grid`` at a point mass, where a density means nothing."""
    return np.setdiff1d(grid, np.r_[structure.atoms, np.nextafter(structure.atoms, -np.inf)])


def label_masses(ax: Axes, atoms: Array, masses: Array, grid: Array, k: int, colour: Any) -> None:
    """Write the ``k``-th curve's point masses as text, since they are not densities."""
    ax.margins(y=0.25)
    for atom, mass in zip(atoms, masses, strict=True):
        place, side = (atom, 0.94 - 0.06 * k), "left" if atom < grid.mean() else "right"
        words = f" P({atom:g}) = {mass:.2f} "
        ax.annotate(words, place, xycoords=("data", "axes fraction"), ha=side, color=colour)


def plot_curves(
    fit: NodeFit, exog: Any, which: str, at: Any, alpha: float | None, average: bool, ax: Axes
) -> Axes:
    """Draw a prediction against the outcome, for each row of ``exog``."""
    check_choice("which", which, TITLES)
    structure = fit.structure
    if which in ("pdf", "hazard"):
        structure.require_full_likelihood(f"which={which!r}")
    which = "prob" if which == "pdf" and structure.is_discrete else which
    frame, labels, typical = _profiles(fit, exog)
    offset = 0.0 if structure.predictors.offset == OFFSET else None
    if at is None and not structure.outcome.ordered:
        grid = structure.atoms
    elif at is None:
        rows = rows_for(structure, None, frame, offset=offset).conditional(structure, fit.params)
        if rows.n_rows < len(frame):
            raise ValueError("The rows to plot have missing values.")
        ends = [rows.quantile(p) for p in (0.002, 0.99)]
        grid = outcome_grid(structure, ends[0].min(), ends[1].max())
        if not structure.is_discrete and which in ("prob", "pdf", "hazard"):
            grid = structure.atoms if which == "prob" else between_masses(structure, grid)
    else:
        grid = np.unique(structure.to_numbers(np.atleast_1d(at).tolist()))
    ax, few = axes(ax), structure.is_discrete and grid.size <= 30

    def predicted(k: int, kind: str, y: Array) -> tuple[Array, Any]:
        data, shift, weights = frame.iloc[[k]], offset, None
        if average:
            sample = fit.require_rows("An average curve").sample
            fixed = {name: data[name].iloc[0] for name in data if name not in typical}
            observed = {name: sample.table[name] for name in typical}
            data = pd.DataFrame(observed, range(len(sample.index))).assign(**fixed)
            weights = structure.episodes.first_of(sample) * sample.row_weights
            shift = None if offset is None else sample.table[OFFSET]
        values = y if structure.outcome.is_quantity else list(structure.to_column(y))
        found = get_prediction(fit, structure.request(kind, values), data, shift, average, weights)
        ends = None if alpha is None else [end.to_numpy()[0] for end in found.bounds(alpha)]
        return found.predicted.to_numpy()[0], ends

    for k, name in enumerate(labels):
        if which == "prob" or (few and which in ("hazard", "trafo")):
            whiskers(ax, dodge(grid, k, len(labels)), *predicted(k, which, grid), label=name)
            continue
        colour = band(ax, grid, *predicted(k, which, grid), name, structure.is_discrete)
        if which == "pdf" and structure.atoms.size:
            masses = predicted(k, "prob", structure.atoms)[0]
            label_masses(ax, structure.atoms, masses, grid, k, colour)
    label_outcome(ax, structure)
    ax.set_ylabel(curve_title(which, structure, structure.outcome.name))
    if which == "prob":
        ax.set_ylim(bottom=0)
    elif which != "trafo":  # a band that flares where data are few must not flatten the curves
        heights = [np.asarray(line.get_ydata(), float) for line in ax.lines]
        peak = max(np.max(y, initial=0.0, where=np.isfinite(y)) for y in heights)
        ax.set_ylim(0, 1.02 if which in ("cdf", "sf") else min(ax.get_ylim()[1], 2 * peak) or None)
    if typical:
        held = f"averaged over {', '.join(map(text, typical))}" if average else settings(typical)
        title = held.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
        ax.set_title(title, fontsize="small", wrap=True)
    if len(labels) > 1:
        ax.legend()
    return ax


def plot_estimates(
    x: Any,
    estimate: Any,
    ends: Any,
    names: tuple[str, str],
    ax: Axes,
    label: str | None = None,
    slot: tuple[int, int] = (0, 1),
) -> Axes:
    """Draw estimates against a variable: a curve for numbers, and points for levels.

    ``slot`` is the series' place among those on the axes, and their number.
    """
    ax, x = axes(ax), pd.Index(x)
    estimate, ends = np.asarray(estimate, float), np.asarray(ends, float).T
    if x.dtype.kind in "iuf" and x.size > 2:
        order = x.argsort()
        band(ax, x[order], estimate[order], ends[:, order], label)
    else:
        whiskers(ax, dodge(np.arange(x.size), *slot), estimate, ends, label=label)
        ax.set_xticks(np.arange(x.size), [text(level) for level in x])
        ax.set_xlim(-0.5, x.size - 0.5)
    ax.set(xlabel=text(names[0]), ylabel=text(names[1]))
    return ax


_MINUS = "\N{MINUS SIGN}"


def plot_forest(names: Sequence[str], values: Array, title: str, ax: Axes) -> Axes:
    """Draw a line for each name; ``values`` has the estimates, lower ends and upper ends."""
    if not len(names):
        raise ValueError("The model has no coefficients to plot, outside smooth terms.")
    ax, places = axes(ax, (6.0, min(1.2 + 0.3 * len(names), 30.0))), np.arange(len(names))
    estimates, lower, upper = np.asarray(values, float).T
    colour = ax.plot(estimates, places, "o")[0].get_color()
    ax.hlines(places, lower, upper, color=colour)
    for place in places[np.isinf(estimates)]:
        sign, x, side = ("+", 0.99, "right") if estimates[place] > 0 else (_MINUS, 0.01, "left")
        style = {"xycoords": ("axes fraction", "data"), "ha": side, "va": "center", "color": colour}
        ax.annotate(sign + "\N{INFINITY}", (x, place), **style)
    ax.locator_params(axis="x", nbins=6)
    ax.axvline(0.0, color="0.6", linewidth=0.8, zorder=0)
    ax.set_yticks(places, [text(name) for name in names])
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=text(title))
    return ax
