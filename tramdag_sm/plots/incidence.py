"""Cumulative incidences: stacked, and beside those that were observed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.distribution import distribution
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.causal.questions import competing
from tramdag_sm.causal.uncertainty import DeltaMethod
from tramdag_sm.errors import check_choice
from tramdag_sm.node.competing.structure import CompetingStructure
from tramdag_sm.reporting.canvas import Axes, axes, panels, text
from tramdag_sm.rows.sample import Sample

_POINTS, _MAX_PANELS = 200, 12


def _times(structure: CompetingStructure, end: float) -> Array:
    """Return the times at which to draw, up to ``end``."""
    start, atoms = structure.extent[0], structure.atoms[structure.atoms <= end]
    if structure.is_discrete and atoms.size <= 2 * _POINTS:
        return np.union1d(atoms, [start, end])
    return np.linspace(start, end, _POINTS)


def _label(ax: Axes, structure: CompetingStructure) -> None:
    ax.set(xlabel=text(structure.outcome.name), ylabel="cumulative incidence")
    ax.margins(x=0)


def plot_stacks(
    network: Network,
    node: str,
    settings: Sequence[tuple[str, Any]],
    at: Any,
    population: Any,
    ax: Any,
) -> Any:
    """Stack the causes' incidences in a panel for each title and its ``do``."""
    check_choice("node", node, network.graph.order)
    structure = competing(node, network.structures[node], "A plot of incidences")
    if not 1 <= len(settings) <= _MAX_PANELS:
        raise ValueError(f"The plot takes 1 to {_MAX_PANELS} panels, not {len(settings)}.")
    end = structure.extent[1]
    times = _times(structure, end) if at is None else np.unique(structure.to_numbers(at))
    uncertainty, rows = DeltaMethod(network, False), PopulationOptions(population)
    found = [distribution(uncertainty, node, do, rows).incidence(times) for _, do in settings]
    grid = [axes(ax)] if len(found) == 1 and not np.ndim(ax) else panels(ax, len(found))
    for panel, (title, _), curves in zip(grid, settings, found, strict=True):
        step = "post" if structure.is_discrete else None
        panel.stackplot(times, curves.to_numpy().T, labels=map(text, curves), step=step, alpha=0.85)
        panel.set_title(title, fontsize="small", wrap=True)
        panel.set_ylim(0, 1)
        _label(panel, structure)
    handles, labels = grid[0].get_legend_handles_labels()
    name = text(structure.causes.name)
    grid[0].legend(handles[::-1], labels[::-1], title=name, loc="upper left")
    return grid[0] if len(found) == 1 else grid


def _aalen_johansen(structure: CompetingStructure, sample: Sample) -> tuple[Array, Array]:
    """Return the distinct times, and the observed incidences: causes by times."""
    outcome, weights = structure.outcome, sample.row_weights
    response, places = outcome.response(sample.table), outcome.cause_places(sample.table)
    times, codes = np.unique(response.lower, return_inverse=True)
    at_risk = np.bincount(codes, weights)[::-1].cumsum()[::-1]
    if response.entry is not None:
        first = times.searchsorted(response.entry, "right")
        at_risk -= weights.sum() - np.bincount(first, weights, times.size).cumsum()
    causes = range(len(structure.causes.labels))
    hazards = np.array([np.bincount(codes, weights * (places == k)) for k in causes]) / at_risk
    alive = np.append(1.0, (1 - hazards.sum(axis=0)).cumprod()[:-1])
    return times, (alive * hazards).cumsum(axis=1)


def plot_observed(network: Network, node: str, ax: Axes) -> Axes:
    """Draw Aalen and Johansen's estimates beside the incidences that the whole graph implies."""
    structure = competing(node, network.structures[node], "A plot of incidences")
    sample = network.fit(node).require_rows("The observed outcome").sample
    steps, observed = _aalen_johansen(structure, sample)
    times, ax = _times(structure, steps[-1]), axes(ax)
    marginal = distribution(DeltaMethod(network, False), node, None, PopulationOptions())
    for seen, (label, fitted) in zip(observed, marginal.incidence(times).items(), strict=True):
        x, y = np.append(times[0], steps), np.append(0.0, seen)
        colour = ax.step(x, y, where="post", label=f"{text(label)}, observed")[0].get_color()
        style = "steps-post" if structure.is_discrete else "default"
        ax.plot(times, fitted, "--", color=colour, drawstyle=style, label=f"{text(label)}, fitted")
    _label(ax, structure)
    ax.set_ylim(bottom=0)
    ax.legend(title=text(structure.causes.name), fontsize="small")
    return ax
