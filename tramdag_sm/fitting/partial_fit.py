"""A node that was fitted by Cox's partial likelihood."""

from dataclasses import dataclass, fields, replace

import numpy as np

from tramdag_sm.errors import warn
from tramdag_sm.estimation.covariance import Dependence
from tramdag_sm.estimation.units import UnitSum
from tramdag_sm.fitting.fit import NodeFit
from tramdag_sm.fitting.partial import MANY_STRATA, SMALL_STRATUM

SPLIT_STRATA = (
    "The rows of a small stratum are compared with one another, so robust errors that take them "
    "as independent are too small, by up to 30% in pairs. Cluster on the strata."
)


@dataclass(frozen=True, eq=False)
class PartialFit(NodeFit):
    """Its ``params`` end in the steps of the baseline, which are not counted or reported."""

    @property
    def df_spent(self) -> float:
        """The parameters that small-sample factors count."""
        return self.df

    @property
    def has_small_strata(self) -> bool:
        """Whether the strata, and not the rows, are the independent units."""
        n_strata = len(self.structure.baselines)
        return n_strata >= MANY_STRATA and self.counts.nobs < SMALL_STRATUM * n_strata

    @property
    def splits_strata(self) -> bool:
        """Whether the errors are robust, with units that are smaller than the small strata."""
        finer = (self.n_clusters or np.inf) > len(self.structure.baselines)
        return self.cov_type != "nonrobust" and self.has_small_strata and finer

    def with_dependence(self, dependence: Dependence, unit_sum: UnitSum | None = None) -> NodeFit:
        """Return the same estimate with the covariance that ``dependence`` asks for."""
        fit = super().with_dependence(dependence, unit_sum)
        if isinstance(fit, PartialFit) and fit.splits_strata:
            warn(SPLIT_STRATA, UserWarning)
        return fit


def completed(fit: NodeFit) -> NodeFit:
    """Give a fit by partial likelihood its baseline, which the solver left alone."""
    if fit.structure.partial is None:
        return fit
    own = PartialFit(**{field.name: getattr(fit, field.name) for field in fields(fit)})
    return replace(own, params=fit.require_rows("").completed(fit.params), df=fit.df_model)


def for_resampling(fit: NodeFit) -> NodeFit:
    """Make small strata the bootstrap's clusters, unless the fit has clusters of its own."""
    if not (isinstance(fit, PartialFit) and fit.has_small_strata and fit.n_clusters is None):
        return fit
    stratum = np.asarray(fit.require_rows("The bootstrap").likelihood.covariates.stratum)
    return replace(fit, dependence=Dependence("cluster", stratum[None]))
