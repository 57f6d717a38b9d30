"""Another covariance for an estimate that has been made."""

from dataclasses import replace

from tramdag_sm.estimation.covariance import Dependence
from tramdag_sm.estimation.units import UnitSum
from tramdag_sm.fitting.estimate import estimate
from tramdag_sm.fitting.fit import NodeFit


def with_other_dependence(
    fit: NodeFit, dependence: Dependence, unit_sum: UnitSum | None = None
) -> NodeFit:
    """Keep the estimate, and take the tests of penalised terms from a fit under ``dependence``.

    A curve whose smoothness was chosen for independent rows may have absorbed the very
    differences between clusters that the other terms' tests must see.
    """
    if fit.penalties is None or dependence.cov_type == "nonrobust":
        return fit.with_dependence(dependence)
    refit = estimate(fit.require_problem("A robust covariance"), None, dependence)
    tests = refit.test_smooths(dependence, unit_sum)
    return replace(fit, cov_type=dependence.cov_type, smooth_tests=tests).with_dependence(
        dependence
    )
