"""The plots of a fitted DAG."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.causal.effect_results import EffectResults
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.questions import about_outcome, about_time_lost, read_outcome, risk_words
from tramdag_sm.causal.summary import edge_frame
from tramdag_sm.inference.comparison import chosen
from tramdag_sm.plots.curves import plot_forest
from tramdag_sm.plots.diagnostics import DRAWS, plot_marginal
from tramdag_sm.plots.graph import plot_graph
from tramdag_sm.plots.incidence import plot_observed, plot_stacks
from tramdag_sm.plots.interventions import (
    InterventionList,
    doses,
    listed,
    plot_doses,
    plot_interventions,
    title_of,
)
from tramdag_sm.reporting.canvas import Axes, panels


def _measure(network: Network, outcome: Any, options: Mapping[str, Any]) -> str:
    """Name what an effect is on."""
    if not isinstance(outcome, str):
        return risk_words(None, map(network.structures.get, read_outcome(network, outcome)[0]))
    (*_, name), events = read_outcome(network, outcome)
    if events:
        nodes = (network.structures.get(k) for k in events[0].variables)
        return risk_words(outcome, nodes)
    structure = network.structures[name]
    if options.get("time_lost") is not None:
        return about_time_lost(name, structure, options["time_lost"], options.get("cause")).words
    return about_outcome(name, structure, options.get("quantile"), options.get("rmst")).words


class DAGPlotMethods:
    """Part of `TramDAGResults`. Each plot takes ``ax`` and returns its axes."""

    network: Network
    sample: Callable[..., pd.DataFrame]
    effect: Callable[..., EffectResults]

    def plot_dag(self, coefficients: bool = True, alpha: float = 0.05, ax: Axes = None) -> Axes:
        """Draw the graph, with coefficients signed so that positive raises the child.

        Blue edges raise the child and red ones lower it. An edge is dashed if its
        ``1 - alpha`` intervals all hold zero. Exogenous variables are grey; with more
        than 12 edges, theirs are faint and unlabelled.
        """
        if isinstance(coefficients, str):
            raise TypeError(
                "To mark a treatment and an outcome, call the unfitted DAG's `plot_dag`."
            )
        return plot_graph(self.network, alpha, coefficients, ax)

    def plot_coefficients(self, alpha: float = 0.05, ax: Axes = None) -> Axes:
        """Draw a forest plot of the edges' shifts, signed so that positive raises the child."""
        edges = edge_frame(self.network.nodes, alpha).dropna(subset="raises")
        edges = edges.drop_duplicates(["child", "term"])
        names = [f"{edge.term} \N{RIGHTWARDS ARROW} {edge.child}" for edge in edges.itertuples()]
        values = edges[["raises", "lower", "upper"]].to_numpy()
        return plot_forest(names, values, "coefficient (positive raises the child)", ax)

    def plot_marginals(
        self, nodes: str | Sequence[str] | None = None, rng: Seed = 0, ax: Any = None
    ) -> Array:
        """Draw each node's observed distribution beside draws from the whole DAG.

        Parameters
        ----------
        nodes : str or list of str, optional
            By default, all that are not interval-censored.
        rng : int or numpy.random.Generator, optional
        ax : sequence of matplotlib.axes.Axes, optional
            One for each node.

        Returns
        -------
        ndarray of matplotlib.axes.Axes
        """
        network, structures = self.network, self.network.structures
        if nodes is None:
            nodes = [k for k in structures if structures[k].outcome.kind != "Interval"] or None
        names, draws = chosen("node", nodes, structures), self.sample(DRAWS, rng=rng)
        grid = panels(ax, len(names))
        for name, panel in zip(names, grid, strict=True):
            if name in network.causes.values():
                plot_observed(network, name, panel)
            else:
                plot_marginal(
                    network.fit(name), structures[name].to_numbers(draws[name]), rng, panel
                )
        return grid

    def plot_incidence(
        self,
        node: str,
        do: InterventionList = None,
        at: Sequence[float] | None = None,
        population: Any = None,
        ax: Any = None,
    ) -> Any:
        """Stack the cumulative incidences of competing risks, under interventions.

        Parameters
        ----------
        node : str
        do : dict or list of dict, optional
            An intervention for each panel, as for `sample`. None stands for no intervention.
        at : array_like, optional
            The times; by default all of the follow-up.
        population : DataFrame, optional
            As for `distribution`.
        ax : matplotlib.axes.Axes or a sequence of them, optional

        Returns
        -------
        matplotlib.axes.Axes
            For several interventions, an array of them.
        """
        titled = [(title_of(each), each) for each in listed(do)]
        return plot_stacks(self.network, node, titled, at, population, ax)

    def plot_distribution(
        self,
        node: str,
        do: InterventionList = None,
        which: str = "pdf",
        alpha: float | None = 0.05,
        population: Any = None,
        ax: Axes = None,
    ) -> Axes:
        """Draw a node's distribution under interventions.

        Parameters
        ----------
        node : str
        do : dict or list of dict, optional
            An intervention for each curve, as for `sample`. None stands for no intervention.
        which : {"pdf", "cdf", "sf"}
            For a discrete node, ``"pdf"`` draws the probabilities.
        alpha : float or None
            Probabilities get pointwise intervals of level ``1 - alpha``. None draws none.
        population : DataFrame, optional
            As for `distribution`.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_interventions(self.network, node, do, which, alpha, population, ax)

    def plot_dose_response(
        self,
        outcome: str,
        treatment: str,
        values: Any = None,
        alpha: float = 0.05,
        ax: Axes = None,
        **options: Any,
    ) -> Axes:
        """Draw an outcome's mean, risk or quantile against the value given to a treatment.

        Parameters
        ----------
        outcome, treatment, values, **options
            As for `effect`. Subgroups and quantiles get a curve each. ``values`` defaults
            to the treatment's levels, or a grid over its central 95%.
        alpha : float
            The pointwise band has level ``1 - alpha``.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        values = doses(self.network, treatment) if values is None else values
        frame = self.effect(outcome, treatment, values, **options).potential_outcomes(alpha)
        return plot_doses(frame, _measure(self.network, outcome, options), ax)
