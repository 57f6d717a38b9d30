"""A treatment's overlap and balance, for a fitted DAG or a lone node."""

from typing import Any

import pandas as pd

from tramdag_sm.causal.network import Network
from tramdag_sm.causal.weighting.balance import Balance
from tramdag_sm.models import WORKING_KINDS
from tramdag_sm.plots.balance import plot_balance, plot_overlap
from tramdag_sm.reporting.canvas import Axes


class BalanceMethods:
    """Part of `TramDAGResults` and of a node's results."""

    def _as_network(self) -> Network:
        raise NotImplementedError

    def _balance(self, treatment: str, among: Any, outcome: str | None, population: Any) -> Balance:
        return Balance.of(self._as_network(), WORKING_KINDS, treatment, among, outcome, population)

    def balance(
        self,
        treatment: str,
        among: Any = None,
        *,
        outcome: str | None = None,
        population: Any = None,
    ) -> pd.DataFrame:
        """Compare the arms' covariates, before and after weighting.

        Parameters
        ----------
        treatment : str
            A two-valued or categorical variable.
        among : optional
            As for `effect`.
        outcome : str, optional
            Adjust as the effect on this node does; by default, for all that the treatment affects.
        population : DataFrame, optional
            The fitted rows, for a result that has none.

        Returns
        -------
        DataFrame
            A row for each covariate, term and level: its standardised difference ``before`` and
            ``after``, and each arm's means. With three or more arms it is the largest between two.
            Both are in units of the arms' pooled standard deviation before weighting, or that of
            the arm which ``among`` names.
        """
        return self._balance(treatment, among, outcome, population).table()

    def effective_sizes(
        self,
        treatment: str,
        among: Any = None,
        *,
        outcome: str | None = None,
        population: Any = None,
    ) -> pd.DataFrame:
        """Return each arm's ``rows``, Kish's ``effective_rows``, and one row's ``largest_share``.

        The arguments are those of `balance`.
        """
        return self._balance(treatment, among, outcome, population).effective_sizes()

    def weights(
        self,
        treatment: str,
        among: Any = None,
        *,
        outcome: str | None = None,
        population: Any = None,
    ) -> pd.Series:
        """Return stabilised inverse-propensity weights, to use as ``sample_weights`` elsewhere.

        The arguments are those of `balance`.

        Returns
        -------
        Series
            With the data's index, and NaN where the fit dropped a row. It includes the fit's
            sample weights, but not its frequency weights.
        """
        return self._balance(treatment, among, outcome, population).weights()

    def plot_balance(
        self,
        treatment: str,
        among: Any = None,
        *,
        outcome: str | None = None,
        population: Any = None,
        ax: Axes = None,
    ) -> Axes:
        """Draw the absolute standardised differences of `balance`, for at most 40 covariates."""
        return plot_balance(self._balance(treatment, among, outcome, population), ax)

    def plot_overlap(
        self,
        treatment: str,
        level: Any = None,
        *,
        outcome: str | None = None,
        population: Any = None,
        ax: Axes = None,
    ) -> Axes:
        """Draw each arm's distribution of the propensity of ``level``, by default the last.

        The other arguments are those of `balance`.
        """
        return plot_overlap(self._balance(treatment, None, outcome, population), level, ax)
