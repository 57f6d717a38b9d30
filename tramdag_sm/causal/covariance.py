"""The covariance of functions of several nodes' estimates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add, attrgetter
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tramdag_sm.arrays import Array
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.plan import Plan
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.inference.prediction import variances
from tramdag_sm.rows.dependence import sum_rows
from tramdag_sm.rows.partitions.sandwich import MAX_SIZE
from tramdag_sm.rows.sample import Sample
from tramdag_sm.threads import row_blocks
from tramdag_sm.variance.jackknife import cluster_layout
from tramdag_sm.variance.sandwich import Scores

_MAX_JOINT = 3000  # parameters whose joint covariance `RowVariances` forms
_FUNCTIONS_AT_ONCE = 128


def leverage_terms(fit: NodeFit, directions: Array | None) -> Any:
    """Return rows that add the jackknife's part to each cluster's score, at its first row."""
    assert fit.dependence is not None and fit.dependence.groups is not None
    codes, additions = fit.dependence.groups[0], fit.jackknife.additions
    first = np.unique(codes, return_index=True)[1]
    return sum_rows(additions if directions is None else additions @ directions, first, codes.size)


def _scores(network: Network, fit: NodeFit, directions: Array | None = None) -> Scores:
    """A node's scores in the network's rows, with the node's small-sample factor."""
    assert network.rows is not None and network.dependence is not None
    encoder = fit.require_problem("A robust variance").encoder(network.rows)
    correction = network.dependence.correction(fit.counts.nobs, fit.df_spent)
    factor = np.sqrt(correction * fit.structure.predictors.overfit)
    additions = leverage_terms(fit, directions) if fit.cov_type == "jackknife" else None
    return Scores(encoder, fit.params, directions, factor, additions)


def _side_by_side(scores: Sequence[Callable[[Sample], Any]], part: Sample) -> sparse.csr_array:
    return sparse.csr_array(sparse.hstack([sparse.csr_array(of(part)) for of in scores]))


def _added(terms: Sequence[Callable[[Sample], Array]], part: Sample) -> Array:
    return reduce(add, (terms_of(part) for terms_of in terms))


def _with_leverage(influence: Callable[[Sample], Any], dependence: Any, part: Sample) -> Any:
    """Apply the jackknife's correction: a cluster's leverage on an average is its weight share."""
    codes, _, shares = cluster_layout(dependence, part.weights, part.repeats)
    return sparse.diags(1 / (1 - shares[codes])) @ influence(part)


def _variance_of_sum(network: Network, terms_of: Callable[[Sample], Any], size: int) -> Array:
    assert network.rows is not None and network.dependence is not None
    return network.rows.variance_of_sum(network.dependence, terms_of, size, 0.0)


def penalty_part(fit: NodeFit, directions: Array) -> Array:
    """What a sandwich holds beside the scores: a penalty's bias, and `Jackknife.alone`."""
    part = np.zeros((directions.shape[1],) * 2)
    if (bias := fit.regularizer.bias_variance(fit.params)) is not None:
        part += directions[: len(bias)].T @ bias @ directions[: len(bias)]
    if fit.cov_type == "jackknife":
        alone = fit.jackknife.alone @ directions
        part += alone.T @ alone
    return part


def with_joint_covariance(network: Network) -> Network:
    """Find the robust covariance of all nodes' parameters, so that queries need no rows."""
    fits, size = list(network.nodes.values()), sum(map(len, network.params.values()))
    if network.rows is None or network.joint_covariance is not None:
        return network
    if not network.is_robust or len(fits) == 1 or (not network.sample and size > MAX_SIZE):
        return network
    if network.pooling is not None:
        keys = [fit.pooling.key for fit in fits]
        return replace(network, joint_covariance=network.completions.joint_covariance(keys))
    scores = partial(_side_by_side, [_scores(network, fit) for fit in fits])
    breads = [fit.inverse.dot(np.eye(fit.params.size)) for fit in fits]
    bread, bias = linalg.block_diag(*breads), linalg.block_diag(*map(penalty_part, fits, breads))
    joint = bread @ _variance_of_sum(network, scores, size) @ bread + bias
    return replace(network, joint_covariance=joint)


def on_completed_rows(network: Network, k: int) -> Network:
    """Return a pooled fit with the rows of one imputation, as if they had been observed."""
    completed, joint = network.completed(k), with_joint_covariance(network).joint_covariance
    nodes = {
        key: replace(fit, problem=completed.nodes[key].problem, pooling=fit.pooling.without_rows())
        for key, fit in network.nodes.items()
    }
    return replace(network, nodes=nodes, rows=completed.rows, joint_covariance=joint)


def with_cohort(network: Network) -> Network:
    """Digest the rows once, for the network and for every node that uses them all."""
    cohort = network.cohort
    whole = [k for k, fit in network.nodes.items() if network.sample and fit.rows is network.sample]
    nodes = {**network.nodes, **{k: replace(network.nodes[k], known_cohort=cohort) for k in whole}}
    return replace(network, nodes=nodes, known_cohort=cohort)


def needs_scores(network: Network, plan: Plan) -> bool:
    """Whether the sampling error of an average over the fitted rows is correlated with the fit.

    If the model is right it is not, unless a node is observed in some rows and modelled in others.
    """
    return network.is_robust or plan.fills


def without_rows(network: Network) -> Network:
    """Return the network with nothing that describes single rows, and the same intervals."""
    network = with_cohort(with_joint_covariance(network))
    nodes = {name: node.without_rows() for name, node in network.nodes.items()}
    return replace(network, nodes=nodes, rows=None, dependence=None)


def covariance_of(
    network: Network,
    gradients: Mapping[str, Array],
    influence: Callable[[Sample], Any] | None = None,
) -> Array:
    """Return the covariance of functions with these ``gradients``: functions by parameters.

    ``influence`` gives what a partition's rows add other than through the parameters.
    """
    return covariance_of_fits(network, network.by_fit(gradients), influence)


def _across_nodes(
    network: Network, gradients: Mapping[str, Any], part: Callable[[Any], Array]
) -> Any:
    """What the nodes of a pooled fit have in common, since they share their imputations."""
    if network.pooling is None or len(gradients) == 1:
        return 0.0
    return part(network.between(gradients)) - sum(
        part(network.between({k: g})) for k, g in gradients.items()
    )


def covariance_of_fits(
    network: Network,
    gradients: Mapping[str, Array],
    influence: Callable[[Sample], Any] | None = None,
) -> Array:
    """As `covariance_of`, with the ``gradients`` by fit: a node of competing risks has several."""
    if influence is None and (not network.is_robust or len(gradients) == 1):
        own = np.sum([network.nodes[k].variance_of(gradients[k]) for k in gradients], axis=0)
        return own + _across_nodes(network, gradients, attrgetter("covariance"))
    size = len(next(iter(gradients.values())))
    if network.pooling is not None:  # one imputation's scores would leave out the others
        assert influence is None
        network = replace(with_joint_covariance(network), rows=None)
    if influence is None and network.sample is None:
        if network.joint_covariance is None:
            raise ValueError(f"{network.why_no_rows}, and robust errors across nodes need them.")
        zeros = {name: np.zeros((size, fit.params.size)) for name, fit in network.nodes.items()}
        stacked = np.hstack(list({**zeros, **gradients}.values()))
        return stacked @ network.joint_covariance @ stacked.T
    if influence is not None and network.cov_type == "jackknife":
        influence = partial(_with_leverage, influence, network.dependence)
    fits = [network.nodes[name] for name in gradients]
    directions = [network.nodes[name].inverse.dot(g.T) for name, g in gradients.items()]
    terms, bias = (
        [] if influence is None else [influence],
        sum(map(penalty_part, fits, directions)),
    )
    if size > sum(map(len, directions)):  # then the scores are narrower than their projections
        terms += [_scores(network, fit) for fit in fits]
        bread = np.vstack([np.eye(size)] * (influence is not None) + directions)
        middle = _variance_of_sum(network, partial(_side_by_side, terms), len(bread))
        return bread.T @ middle @ bread + bias
    terms += map(partial(_scores, network), fits, directions)
    return _variance_of_sum(network, partial(_added, terms), size) + bias


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class RowVariances:
    """The diagonal of `covariance_of`, for very many functions of the ``nodes``' parameters."""

    def __init__(self, network: Network, nodes: Sequence[str]) -> None:
        if (
            network.joint_covariance is None and network.is_robust
        ):  # the other nodes need not enter it
            network = replace(network, nodes=network.fits(*nodes))
        sizes = [fit.params.size for fit in network.nodes.values()]
        self._network = with_joint_covariance(network) if sum(sizes) <= _MAX_JOINT else network
        places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self._places = dict(zip(network.nodes, places, strict=True))

    def __call__(self, jacobians: Mapping[str, Any]) -> Array:
        """Take a sparse or dense Jacobian for each node: functions by parameters."""
        network, jacobians = self._network, self._network.by_fit(jacobians)
        if not network.is_robust or len(jacobians) == 1:
            own = np.sum([variances(network.nodes[k], j) for k, j in jacobians.items()], axis=0)
            return own + _across_nodes(network, jacobians, attrgetter("variances"))
        joint = network.joint_covariance
        if joint is not None:
            places = np.concatenate([self._places[name] for name in jacobians])
            joint = joint[np.ix_(places, places)]
        total = np.empty(next(iter(jacobians.values())).shape[0])
        for rows in row_blocks(total.size, _FUNCTIONS_AT_ONCE):
            part = {name: _dense(jacobian[rows]) for name, jacobian in jacobians.items()}
            if joint is None:
                total[rows] = covariance_of_fits(network, part, None).diagonal()
            else:
                stacked = np.hstack(list(part.values()))
                total[rows] = (stacked @ joint * stacked).sum(axis=1)
        return total
