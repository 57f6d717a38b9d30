"""A node's distribution under interventions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.distribution import distribution
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.causal.uncertainty import DeltaMethod
from tramdag_sm.errors import check_choice
from tramdag_sm.plots.curves import (
    between_masses,
    curve_title,
    label_masses,
    outcome_grid,
    plot_estimates,
)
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
from tramdag_sm.rows.table import is_number, seen_levels

InterventionList = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None


def listed(do: InterventionList) -> list[Mapping[str, Any] | None]:
    """Read one intervention or several."""
    if not (each := [do] if do is None or isinstance(do, Mapping) else list(do)):
        raise ValueError("`do` must hold at least one intervention.")
    return each


def title_of(do: Mapping[str, Any] | None) -> str:
    """Name an intervention."""
    if not do:
        return "no intervention"
    shown = {name: "rule" if callable(v) or np.ndim(v) else v for name, v in do.items()}
    return f"do({settings(shown)})"


def plot_interventions(
    network: Network,
    node: str,
    do: InterventionList,
    which: str,
    alpha: float | None,
    population: Any,
    ax: Axes,
) -> Axes:
    """Draw one curve for each intervention."""
    check_choice("which", which, ("pdf", "cdf", "sf"))
    each = listed(do)
    uncertainty, options = DeltaMethod(network, False), PopulationOptions(population)
    found = [distribution(uncertainty, node, setting, options) for setting in each]
    structure = network.structures[found[0].name]
    if which == "pdf":
        structure.require_full_likelihood("A density")
    masses, grid = which == "pdf" and structure.is_discrete, structure.atoms
    if structure.outcome.is_quantity:
        reach = np.array([result.quantile([0.002, 0.99]) for result in found], dtype=float)
        grid = outcome_grid(structure, reach.min(), reach.max(), 200 if which == "pdf" else 80)
    grid = between_masses(structure, grid) if which == "pdf" and not masses else grid
    at = list(grid if structure.outcome.is_quantity else structure.to_column(grid))
    ax = axes(ax)
    for k, (result, name) in enumerate(zip(found, map(title_of, each), strict=True)):
        ends: Array | None = None
        kind = "pmf" if masses else which
        if alpha is not None and kind != "pdf":
            ends = result.summary_frame(kind, at, alpha)[["lower", "upper"]].to_numpy().T
        heights = getattr(result, kind)(at).to_numpy()
        if masses:
            whiskers(ax, dodge(grid, k, len(each)), heights, ends, label=name)
            continue
        colour = band(ax, grid, heights, ends, name, structure.is_discrete)
        if kind == "pdf" and structure.atoms.size:
            label_masses(ax, structure.atoms, result.pmf().to_numpy(), grid, k, colour)
    label_outcome(ax, structure)
    ax.set_ylabel(curve_title("prob" if masses else which, structure, node))
    ax.set_ylim(0, None if which == "pdf" else 1.02)
    ax.legend()
    return ax


def doses(network: Network, treatment: str) -> list[Any]:
    """Return a treatment's levels, or some values over its central 95%."""
    check_choice("treatment", treatment, network.graph.variables)
    if network.sample is None:
        raise ValueError("The fitted rows were removed from this result, so give `values`.")
    column = network.sample.column(treatment)
    column = column[~pd.isna(column)]
    levels = seen_levels(column)[0]
    if len(levels) <= 25 or not is_number(column):
        return levels
    node = network.nodes.get(treatment)
    if node is not None and node.structure.is_discrete:  # it can be set only to its levels
        quantiles = np.quantile(column, np.linspace(0.025, 0.975, 15), method="lower")
        return np.unique(quantiles).tolist()
    low, high = np.quantile(column, [0.025, 0.975])
    return np.linspace(low, high, 15).tolist()


def plot_doses(frame: pd.DataFrame, measure: str, ax: Axes) -> Axes:
    """Draw potential outcomes, whose last index level is the dose; the others pick a curve."""
    *others, treatment = frame.index.names
    ax, curves = axes(ax), [((), frame)]
    if others:
        keys = [frame.index.get_level_values(k) for k in range(len(others))]
        curves = list(frame.groupby(keys, sort=False, observed=True))
    titles, is_long = (f"do({treatment})", measure), len(curves) > 4
    for k, (key, curve) in enumerate(curves):
        name = (
            ", ".join(map(text, key)) if is_long else settings(dict(zip(others, key, strict=True)))
        )
        x, ends = curve.index.get_level_values(-1), curve[["lower", "upper"]]
        plot_estimates(x, curve["estimate"], ends, titles, ax, name or None, (k, len(curves)))
    if others:
        ax.legend(**({"title": ", ".join(map(text, others)), "ncols": 2} if is_long else {}))
    return ax
