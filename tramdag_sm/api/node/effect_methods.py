"""The effects of a lone node."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tramdag_sm.api.balance_methods import BalanceMethods
from tramdag_sm.arrays import Seed
from tramdag_sm.causal.conditional_effects import conditional_effects_of_node
from tramdag_sm.causal.effect_results import EffectResults
from tramdag_sm.causal.effects import answer_of_node
from tramdag_sm.causal.uncertainty import DeltaMethod, uncertainty_of_fit
from tramdag_sm.models import WORKING_KINDS


class EffectMethods(BalanceMethods):
    """Part of `NodeResults` and of `CompetingResults`."""

    def effect(
        self,
        outcome: str | Sequence[str] | None = None,
        treatment: str | None = None,
        values: Any = None,
        *,
        method: str = "delta",
        n_boot: int = 1000,
        rng: Seed = 0,
        progress: bool = True,
        **options: Any,
    ) -> EffectResults:
        """Estimate the average effect of one covariate, with the others as observed.

        The node counts as a DAG whose other variables are exogenous, so the effect is causal
        if they are the confounders and none is a mediator.

        Parameters
        ----------
        outcome, treatment, values, method, n_boot, rng, progress, **options
            As for `TramDAGResults.effect`. A single name is the treatment, and the outcome
            is then the node itself.

        Returns
        -------
        EffectResults
        """
        uncertainty = uncertainty_of_fit(self._as_network(), method, n_boot, rng, progress)
        return answer_of_node(uncertainty, WORKING_KINDS, outcome, treatment, values, **options)

    def conditional_effects(
        self,
        outcome: str | Sequence[str] | None = None,
        treatment: str | None = None,
        values: Any = None,
        *,
        alpha: float = 0.05,
        progress: bool = True,
        **options: Any,
    ) -> pd.DataFrame:
        """Estimate one covariate's effect in each row, given the row's other covariates.

        Parameters
        ----------
        outcome, treatment, values, alpha, progress, **options
            As for `TramDAGResults.conditional_effects`. A single name is the treatment, and the
            outcome is then the node itself.

        Returns
        -------
        DataFrame
            With the rows' index: each ``estimate`` with its error, test and interval, and the
            levels ``under_reference`` and ``under_treatment``.
        """
        uncertainty = DeltaMethod(self._as_network(), progress)
        return conditional_effects_of_node(
            uncertainty, outcome, treatment, values, alpha, **options
        )
