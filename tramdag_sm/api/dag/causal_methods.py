"""The causal queries of a fitted DAG."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tramdag_sm.api.balance_methods import BalanceMethods
from tramdag_sm.arrays import Seed
from tramdag_sm.causal import simulation, summary
from tramdag_sm.causal.conditional_effects import conditional_effects
from tramdag_sm.causal.distribution import Distribution, distribution
from tramdag_sm.causal.effect_results import EffectResults
from tramdag_sm.causal.effects import answer_effect
from tramdag_sm.causal.groups import given_groups
from tramdag_sm.causal.missing_edges import missing_edge_tests
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.causal.uncertainty import DeltaMethod, uncertainty_of_fit
from tramdag_sm.errors import check_choice
from tramdag_sm.models import WORKING_KINDS


class CausalMethods(BalanceMethods):
    """Part of `TramDAGResults`."""

    network: Network

    def _as_network(self) -> Network:
        return self.network

    def sample(
        self,
        n: int | None = None,
        do: Mapping[str, Any] | None = None,
        *,
        population: Any = None,
        population_weights: Any = None,
        latent: pd.DataFrame | None = None,
        conditional: bool = False,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """Draw rows from the DAG, as fitted or under an intervention.

        Parameters
        ----------
        n : int, optional
            The number of rows. Without it, one row for each of ``population`` or ``latent``.
        do : dict, optional
            For each variable to set: a level, a number, one value per row, or a function.
            A function gets a frame with the variable's own natural value, and with its
            non-descendants as they are under the intervention. It returns a value for each row.
        population : DataFrame, optional
            The rows from which exogenous variables are drawn; by default the fitted ones.
        population_weights : str, Series or array_like, optional
            The weights of ``population``; by default the fit's column of weights, if it has that.
        latent : DataFrame, optional
            Latent values from `abduct`, in place of random ones.
        conditional : bool
            Keep the fitted groups and their own random effects. By default groups are drawn whole,
            numbered anew, and given new effects.
        rng : int or Generator, optional
            One seed gives the same latent values under every ``do``.

        Returns
        -------
        DataFrame
            A column for each variable. A censored node has its uncensored value, and one of
            competing risks also its cause.
        """
        request = PopulationOptions(population, population_weights)
        return simulation.sample(
            given_groups(self.network, conditional, False), n, do, request, latent, rng
        )

    def distribution(
        self,
        node: str,
        do: Mapping[str, Any] | None = None,
        *,
        population: Any = None,
        population_weights: Any = None,
        population_groups: Any = None,
        conditional: bool = False,
    ) -> Distribution:
        """Return a node's marginal distribution, as fitted or under an intervention.

        Parameters
        ----------
        node : str
        do, population, population_weights
            As for `sample`. Per-row values belong to the rows of the population.
        population_groups, conditional
            As for `effect`.

        Returns
        -------
        Distribution
            With ``mean``, ``std``, ``quantile``, ``cdf``, ``sf``, ``pdf``, ``pmf`` and, for
            intervals, ``summary_frame``.
        """
        request = PopulationOptions(population, population_weights, population_groups)
        return distribution(
            DeltaMethod(given_groups(self.network, conditional), False), node, do, request
        )

    def abduct(self, rows: Any = None, *, rng: Seed = 0) -> pd.DataFrame:
        """Recover the latent values that led to some rows.

        Parameters
        ----------
        rows : DataFrame, optional
            By default the fitted rows. An incomplete row gives missing values.
        rng : int or Generator
            An ordinal, tied or censored value fixes only an interval, which is drawn from.

        Returns
        -------
        DataFrame
            The exogenous variables and each node's latent value, for ``sample(latent=...)``.
            ``attrs["drawn"]`` names the nodes whose values are draws.
        """
        return simulation.abduct(self.network, rows, rng)

    def counterfactual(
        self,
        rows: Any = None,
        do: Mapping[str, Any] | None = None,
        *,
        draws: int | None = None,
        rng: Seed = 0,
    ) -> pd.DataFrame:
        """Return observed rows as they would have been under an intervention.

        Each row keeps its latent values, and a node whose parents do not change keeps its
        observed value.

        Parameters
        ----------
        rows : DataFrame, optional
            By default the fitted rows. An incomplete row gives missing values.
        do : dict
            As for `sample`. A Series aligns by index.
        draws : int, optional
            Through an ordinal, tied or censored value a counterfactual is a distribution.
            Return this many draws per row, under a further index level ``draw``.
        rng : int or Generator

        Returns
        -------
        DataFrame
            With the index of ``rows``. ``attrs["drawn"]`` names the nodes that were drawn.
        """
        return simulation.counterfactual(self.network, rows, do, draws, rng)

    def effect(
        self,
        outcome: str | Sequence[str],
        treatment: str | None = None,
        values: Any = None,
        *,
        regimes: Mapping[Any, Mapping[str, Any]] | None = None,
        estimator: str = "auto",
        among: Any = None,
        quantile: Any = None,
        rmst: Any = None,
        time_lost: Any = None,
        cause: Any = None,
        contrast: str = "difference",
        by: Any = None,
        do: Mapping[str, Any] | None = None,
        population: Any = None,
        population_weights: Any = None,
        population_groups: Any = None,
        conditional: bool = False,
        method: str = "delta",
        n_boot: int = 1000,
        rng: Seed = 0,
        progress: bool = True,
    ) -> EffectResults:
        """Estimate the average causal effect of a treatment, with its interval.

        Parameters
        ----------
        outcome : str or list of str
            A node, for its mean or, if its levels have no order, the probability of each; an
            event such as ``"mRS_3m <= 2"`` or, for a cumulative incidence,
            ``"time <= 5 and cause == 1"``; or a list of events.
        treatment : str
        values : sequence or dict, optional
            The reference value and those to compare with it; by default the levels of a
            two-valued or categorical treatment. Each is as for ``do`` in `sample`. A dict's keys
            label them.
        regimes : dict, optional
            In place of ``treatment`` and ``values``: plans by their names, each a ``do``. They are
            compared with the first. A variable that a plan leaves out takes its natural course.
        estimator : {"auto", "augmented", "model", "weighting"}
            "augmented" is doubly robust, "model" is the g-formula, and "weighting" uses only the
            propensities. "auto" is "augmented" wherever that can answer, and else "model".
        among : {"treated", "untreated", "overlap"} or a level, optional
            Average over the rows of one arm, or over those that could have been in any.
        quantile : float or list of float, optional
            Compare these quantiles of the node.
        rmst : float or list of float, optional
            Compare its restricted means up to these horizons.
        time_lost : float or list of float, optional
            For competing risks, compare the mean time lost to a cause before these horizons.
        cause : code or list of codes, optional
            The cause of ``time_lost``; by default each.
        contrast : {"difference", "ratio", "odds_ratio", "nnt", "win_odds"}
            "nnt" is 1 over a risk difference. "win_odds" are those of a higher ordinal outcome.
        by : str, Series or list of them, optional
            Subgroups of the population, by anything that the treatment does not change.
        do : dict, optional
            Other variables to hold, as for a controlled direct effect.
        population : DataFrame, optional
            The rows that supply the treatment's non-descendants; by default the fitted ones.
        population_weights : str, Series or array_like, optional
            The weights of ``population``; by default the fit's column of weights, if it has that.
        population_groups : optional
            The clusters, as in ``cov_kwds``, for the fitted rows passed to a result that has no
            rows and knows no column of clusters.
        conditional : bool
            Take the fitted groups' own random effects. By default the effect averages over them.
        method : {"delta", "bootstrap"}
            Both follow the fit's weights and clusters.
        n_boot, rng, progress
            The bootstrap's number of refits, its seed, and whether it shows a bar.

        Returns
        -------
        EffectResults
        """
        uncertainty = uncertainty_of_fit(self.network, method, n_boot, rng, progress)
        return answer_effect(
            uncertainty, WORKING_KINDS, outcome, treatment, values,
            regimes=regimes, estimator=estimator, among=among,
            quantile=quantile, rmst=rmst, time_lost=time_lost, cause=cause,
            contrast=contrast, by=by, do=do, population=population,
            population_weights=population_weights, population_groups=population_groups,
            conditional=conditional,
        )  # fmt: skip

    def conditional_effects(
        self,
        outcome: str | Sequence[str],
        treatment: str | None = None,
        values: Any = None,
        *,
        regimes: Mapping[Any, Mapping[str, Any]] | None = None,
        quantile: Any = None,
        rmst: Any = None,
        time_lost: Any = None,
        cause: Any = None,
        contrast: str = "difference",
        do: Mapping[str, Any] | None = None,
        population: Any = None,
        conditional: bool = False,
        alpha: float = 0.05,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Estimate each row's conditional average effect, with its interval.

        That is the effect among all who share the row's values of the treatment's non-descendants.
        Mediators are integrated over. The answer is always the model's, with the delta method's
        errors. The fitted rows' differences in a mean or a risk average to that of
        ``effect(..., estimator="model")``.

        Parameters
        ----------
        outcome, treatment, values, regimes, rmst, time_lost, cause, do, conditional
            As for `effect`.
        quantile : float or list of float, optional
            Compare these quantiles of each row's distribution. The node must not be discrete.
        contrast : {"difference", "ratio", "odds_ratio", "nnt"}
        population : DataFrame, optional
            The rows to answer for; by default the fitted ones. An incomplete row gives missing
            values.
        alpha : float
            Each interval on its own has level ``1 - alpha``.
        progress : bool
            Show a bar if the work takes long.

        Returns
        -------
        DataFrame
            With the rows' index, and a further level for several outcomes and for several
            contrasts. The columns are ``estimate``, ``std_err``, ``z`` or ``t``, ``pvalue``,
            ``lower`` and ``upper``, and then the two means, risks or quantiles that are compared:
            ``under_reference`` and ``under_treatment``.
        """
        return conditional_effects(
            DeltaMethod(self.network, progress), outcome, treatment, values, alpha,
            conditional=conditional,
            regimes=regimes, quantile=quantile, rmst=rmst, time_lost=time_lost, cause=cause,
            contrast=contrast, do=do, population=population,
        )  # fmt: skip

    def mediation(
        self,
        outcome: str | Sequence[str],
        treatment: str,
        values: Any = None,
        *,
        through: str | Sequence[str] | None = None,
        method: str = "delta",
        n_boot: int = 1000,
        rng: Seed = 0,
        progress: bool = True,
        **options: Any,
    ) -> EffectResults:
        """Split an effect into its natural direct and indirect parts, by the nodes' models.

        The direct effect changes the treatment while the mediators keep the values that they would
        have under the first value. The indirect effect is the rest: differences add up to the
        total, and ratios multiply to it.

        Parameters
        ----------
        outcome, treatment, values, method, n_boot, rng, progress, **options
            As for `effect`, with exactly two values.
        through : str or list of str, optional
            The mediators whose paths count as indirect; by default all.

        Returns
        -------
        EffectResults
            With the rows ``total``, ``direct`` and ``indirect``, and the ``proportion_mediated``.
        """
        uncertainty = uncertainty_of_fit(self.network, method, n_boot, rng, progress)
        options |= {"mediation": True, "through": through}
        return answer_effect(uncertainty, WORKING_KINDS, outcome, treatment, values, **options)

    def test_missing_edges(self, method: str = "holm", progress: bool = True) -> pd.DataFrame:
        """Test each edge that the graph leaves out and its order allows.

        The child is refitted with a shift by the parent. The test is the likelihood ratio's,
        or Wald's under a robust covariance or a penalty.

        Parameters
        ----------
        method : str
            The adjustment for multiplicity, as for statsmodels' ``multipletests``.
        progress : bool
            Show a bar if the tests take long.

        Returns
        -------
        DataFrame
            A row per edge, smallest ``pvalue`` first, with its ``pvalue_adjusted``. Where
            there is no test, ``note`` says why.
        """
        return missing_edge_tests(self.network, method, progress)

    def to_dot(self, labels: bool = True) -> str:
        """Return the graph in Graphviz's DOT language.

        With ``labels``, an edge of one coefficient shows it, signed so that positive raises
        the child. Other edges show the kinds of their terms.
        """
        return summary.to_dot(self.network, labels)

    def adjacency_matrix(self) -> pd.DataFrame:
        """Return parents by children, with 1 for an edge."""
        return summary.adjacency_matrix(self.network.graph)

    def coefficient_matrix(self, which: str = "raises") -> pd.DataFrame:
        """Return terms by children, with 0 where a child lacks the term.

        ``which`` is a column of `edge_table`: "raises" (positive raises the child) or "coef"
        (the sign of the child's class). A term with no such number, such as a stratum, is NaN.
        """
        check_choice("which", which, ("raises", "coef"))
        return summary.coefficient_matrix(self.network, which)
