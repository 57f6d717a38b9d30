"""Imputation, for a fitted DAG or a lone node."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import pandas as pd

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.causal.covariance import on_completed_rows
from tramdag_sm.causal.network import Network
from tramdag_sm.fit.pooling import over_imputations
from tramdag_sm.imputation.drawing import DEFAULT_COUNT, ImputationOptions
from tramdag_sm.imputation.fitting import impute_frames
from tramdag_sm.inference.checks.arms import require_arms
from tramdag_sm.inference.checks.table import Check, check_table
from tramdag_sm.inference.comparison import chosen
from tramdag_sm.inference.pooling import pooled_checks
from tramdag_sm.models import IMPUTATION_KINDS
from tramdag_sm.node.specification import Specification
from tramdag_sm.plots.imputations import plot_imputations

Method = TypeVar("Method", bound=Callable[..., Any])


def pooled_by(
    combine: Callable[[list[Any]], Any], refitted: bool = False
) -> Callable[[Method], Method]:
    """Let a pooled fit ``combine`` what a method gives for each imputation of the fitted rows.

    It keeps the pooled estimate unless it is ``refitted``. Other rows need no imputations.
    """

    def decorate(method: Method) -> Method:
        rows = {"exog", "data"}.intersection(list(inspect.signature(method).parameters)[:2])

        @wraps(method)
        def pooled(self: "ImputationMethods", *args: Any, **kwargs: Any) -> Any:
            is_given = any((args[0] if args else kwargs.get(name)) is not None for name in rows)
            if is_given or self._as_network().completions is None:
                return method(self, *args, **kwargs)
            return combine(
                self._over_imputations(lambda each: method(each, *args, **kwargs), refitted)
            )

        return cast(Method, pooled)

    return decorate


class ImputationMethods:
    """Part of `TramDAGResults`, `NodeResults` and `CompetingResults`."""

    def _as_network(self) -> Network:
        raise NotImplementedError

    @property
    def _models(self) -> Mapping[str, Any]:
        """The model of each of the network's fits."""
        raise NotImplementedError

    def _of_network(self, network: Network) -> Any:
        """Return results like these, of another fit of the same models."""
        raise NotImplementedError

    def _over_imputations(self, function: Callable[[Any], Any], refitted: bool = True) -> list[Any]:
        """Apply ``function`` to each imputation's rows, ``refitted`` or with the pooled fit."""
        network = self._as_network()

        def of_one(k: int) -> Any:
            return function(
                self._of_network(
                    network.completed(k) if refitted else on_completed_rows(network, k)
                )
            )

        return over_imputations(of_one, len(network.completions))

    def _own_checks(self, treatment: str | None) -> dict[str, list[Check]]:
        raise NotImplementedError

    def _check_table(self, treatment: str | None, alpha: float, progress: bool) -> pd.DataFrame:
        """Run the checks, of a pooled fit in every imputation."""
        require_arms(self._as_network().nodes.values(), treatment)
        if self._as_network().completions is None:
            return check_table(self._own_checks(treatment), alpha, progress)
        each = self._over_imputations(lambda results: results._own_checks(treatment))
        checks = {key: pooled_checks([own[key] for own in each]) for key in each[0]}
        return check_table(checks, alpha, progress)

    def impute(
        self, data: Any = None, draws: int | None = None, rng: Seed = 0, *, progress: bool = True
    ) -> list[pd.DataFrame]:
        """Return copies of some rows, with their missing values drawn from the models.

        Each copy has its own draw of the parameters, so Rubin's rules apply to analyses of them.
        The models learn from all the fitted rows, incomplete ones included; or, once the result
        has lost its rows, from ``data``.

        Parameters
        ----------
        data : DataFrame, optional
            The rows to complete, with all the models' columns. By default, the fitted data.
        draws : int, optional
            The number of copies. With neither this nor ``data``, a pooled fit returns the very
            imputations that it pooled. Otherwise the default is 20.
        rng : int or numpy.random.Generator, optional
        progress : bool
            Show a bar if the chains take long.

        Returns
        -------
        list of DataFrame
            With the index and columns of ``data``. Only the models' columns are filled in. An
            incomplete row with a frequency weight is repeated that many times.
        """
        network = self._as_network()
        if data is None and draws is None and network.completions is not None:
            rows = network.completions.rows
            return [rows.frame(k) for k in range(len(rows))]
        count = DEFAULT_COUNT if draws is None else draws
        options = ImputationOptions.read(IMPUTATION_KINDS, "draws", count, 1, rng, progress)
        specifications: dict[str, Specification] = {
            k: m.specification for k, m in self._models.items()
        }
        return impute_frames(network, specifications, data, options)

    def plot_imputations(
        self, variables: str | Sequence[str] | None = None, ax: Any = None
    ) -> Array:
        """Draw each imputed variable's observed values beside those of up to 20 imputations.

        They need not agree: values that are missing at random may well differ from the rest.

        Parameters
        ----------
        variables : str or list of str, optional
            By default, all that were imputed.
        ax : sequence of matplotlib.axes.Axes, optional
            One for each variable.

        Returns
        -------
        ndarray of matplotlib.axes.Axes
        """
        network = self._as_network()
        if network.pooling is None or network.completions is None:
            raise ValueError(
                "This result holds no imputations: it was not fitted with missing='impute', no "
                "value was missing, or its rows were removed."
            )
        drawn = [
            name for name, model in network.pooling.report.models.items() if model != "left open"
        ]
        return plot_imputations(
            network.completions.rows, chosen("imputed variable", variables, drawn), ax
        )
