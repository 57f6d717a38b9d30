"""The outcome's model of an augmented estimator, given the groups' predicted effects.

Averaged over the effects, it would lose its adjustment for the groups. A group's prediction is a
function of its own rows and of the parameters, so its error is in the jackknife over groups.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.causal.estimand import Estimand
from tramdag_sm.causal.groups import given_groups
from tramdag_sm.causal.network import Network, Params
from tramdag_sm.causal.weighting.censoring import Censoring


@dataclass(frozen=True, eq=False)
class GivenEffects:
    """By node, a linear map from the parameters to those with an effect for each group."""

    fitted: Params = field(default_factory=dict)
    given: Params = field(default_factory=dict)
    jacobians: Mapping[str, Any] = field(default_factory=dict)

    def params(self, params: Params) -> Params:
        """Put the groups' effects in place of their variances."""
        moved = {
            name: self.given[name] + jacobian @ (params[name] - self.fitted[name])
            for name, jacobian in self.jacobians.items()
            if name in params
        }
        return {**params, **moved}

    def gradients(self, gradients: Mapping[str, Array]) -> dict[str, Array]:
        """Carry gradients in `params` back to the nodes' own parameters."""
        return {
            k: g @ self.jacobians[k] if k in self.jacobians else g for k, g in gradients.items()
        }


def given_effects(
    network: Network, estimand: Estimand, censoring: Censoring | None
) -> tuple[GivenEffects, Estimand, Censoring | None]:
    """Make the ``estimand``, and the outcome's part in the ``censoring``, conditional."""
    assert network.sample is not None
    given, plan = given_groups(network, True, intervals=False), estimand.plan
    blocks = {
        name: [sparse.csr_array(fit.source_jacobian) for fit in given.fits(name).values()]
        for name in plan.nodes
    }
    jacobians = {name: sparse.csr_array(sparse.block_diag(own)) for name, own in blocks.items()}
    intervened = replace(plan.intervened, graph=given.graph)
    plan = replace(plan, intervened=intervened, structures=given.structures)
    columns = list(dict.fromkeys([*estimand.table.columns, *plan.variables]))
    estimand = replace(estimand, plan=plan, table=network.sample.table.select(columns))
    if censoring is not None:
        node = censoring.node
        censoring = replace(censoring, outcome=given.structures[node], fitted=given.params[node])
    return GivenEffects(network.params, given.params, jacobians), estimand, censoring
