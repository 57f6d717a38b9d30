"""The plots of a fitted node."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from tramdag_sm.arrays import Seed
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.plots import curves, diagnostics
from tramdag_sm.plots.curves import plot_forest
from tramdag_sm.reporting.canvas import Axes, text


class NodePlotMethods:
    """Part of `NodeResults`. Each plot takes ``ax`` and returns its axes."""

    node: NodeFit
    shift_curve: Callable[..., pd.DataFrame]

    def _meaning(self, what: str) -> str:
        structure = self.node.structure
        if not structure.outcome.ordered:
            return f"{what} (log odds against the reference level)"
        verb = "lowers" if structure.kind.sign > 0 else "raises"
        return f"{what} (positive {verb} {structure.outcome.name})"

    def plot_coefficients(self, alpha: float = 0.05, ax: Axes = None) -> Axes:
        """Draw a forest plot of the coefficients outside smooth terms, at level ``1 - alpha``."""
        frame = self.node.coefficient_frame(alpha).iloc[self.node.structure.linear_places]
        values = frame[["estimate", "lower", "upper"]].to_numpy()
        return plot_forest(list(frame.index), values, self._meaning("coefficient"), ax)

    def plot_distribution(
        self,
        exog: Any = None,
        which: str = "cdf",
        at: Any = None,
        alpha: float | None = 0.05,
        average: bool = False,
        ax: Axes = None,
    ) -> Axes:
        """Draw the outcome's distribution for some rows, with pointwise bands.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            Up to 12 rows, such as ``{"smoke": [0, 1]}``; by default one for each stratum.
            Variables left out take their median or most common level, and an offset that
            was given as values is zero.
        which : {"cdf", "sf", "pdf", "prob", "hazard", "cumhazard", "trafo"}
        at : array_like, optional
            The outcome's values; by default a grid over nearly all the mass.
        alpha : float or None
            The bands have level ``1 - alpha``. None draws none.
        average : bool
            Average over the fitted rows' values of the variables left out.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        return curves.plot_curves(self.node, exog, which, at, alpha, average, ax)

    def plot_density(self, exog: Any = None, **options: Any) -> Axes:
        """Draw densities, or a discrete outcome's probabilities; see `plot_distribution`."""
        return self.plot_distribution(exog, "pdf", **options)

    def plot_marginal(self, rng: Seed = 0, ax: Axes = None) -> Axes:
        """Draw the observed outcome beside draws from the model; Kaplan-Meier if censored."""
        return diagnostics.plot_marginal(self.node, None, rng, ax)

    def plot_shift_curve(
        self, variable: str, at: Any = None, ax: Axes = None, **options: Any
    ) -> Axes:
        """Draw `shift_curve` with its band.

        Parameters
        ----------
        variable : str
        at : array_like, optional
            The variable's values; by default a grid over its fitted range.
        ax : matplotlib.axes.Axes, optional
        **options
            Passed to `shift_curve`.

        Returns
        -------
        matplotlib.axes.Axes
        """
        curve = self.shift_curve(variable, at, **options)
        equations = self.node.structure.equations
        each = {k: curve if k is None else curve.xs(k) for k in equations}
        for slot, (equation, part) in enumerate(each.items()):
            if part.index.nlevels > 1:
                raise ValueError(
                    f"{variable!r} is a surface. Draw `shift_curve`'s table as contours."
                )
            names, ends = (
                (part.index.name or variable, self._meaning("shift")),
                part[["lower", "upper"]],
            )
            label = None if equation is None else text(equation)
            ax = curves.plot_estimates(
                part.index, part["estimate"], ends, names, ax, label, (slot, len(each))
            )
        if None not in each:
            ax.legend()
        ax.axhline(0.0, color="0.6", linewidth=0.8, zorder=0)
        return ax
