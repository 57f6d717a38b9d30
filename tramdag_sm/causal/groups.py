"""What random effects change in a query: whose effects it takes, and what a sample of rows is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.graph import graph_of
from tramdag_sm.causal.network import Network
from tramdag_sm.errors import ModelNeeded
from tramdag_sm.fit.satterthwaite import BetweenGroups
from tramdag_sm.optimize.curvature import positive_part
from tramdag_sm.rows.groups import group_codes, linked, ranges
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Column


@dataclass(frozen=True, eq=False, kw_only=True)
class _GivenGroups(Network):
    source: Network

    is_conditional = True

    def completed(self, k: int) -> Network:
        return given_groups(super().completed(k), True, intervals=False)


def given_groups(network: Network, conditional: bool, intervals: bool = True) -> Network:
    """If ``conditional``, make the groups parents, each with its predicted effects."""
    if not conditional:
        return network
    mixed = [key for key, fit in network.nodes.items() if fit.structure.predictors.random]
    given = {key: network.nodes[key].given_groups for key in mixed or network.nodes}
    if intervals and (network.is_robust or network.incomplete):
        raise ValueError(
            "With `conditional=True`, intervals rest on the model of the groups' effects, so they "
            "need a model-based covariance and nodes that share their rows."
        )
    nodes = {**network.nodes, **given}
    shared = network.counts, network.rows, None, None, network.cohort
    return _GivenGroups(graph_of(nodes), nodes, *shared, source=network)


def source_of(network: Network) -> Network:
    """Undo `given_groups`."""
    return network.source if isinstance(network, _GivenGroups) else network


def jackknifed(network: Network) -> Network:
    """Give a model-based fit with random effects the jackknife on its groups, which must be nested.

    Weights make an estimator rest on the rows' own residuals, whose variance no model gives.
    """
    if not network.groupings or (network.is_robust and network.sample is not None):
        return network
    rows, dependence = network.sample, network.dependence
    if rows is None or dependence is None or dependence.groups is None:
        raise ModelNeeded("the model has random effects, and its rows are not in memory")
    if not dependence.has_independent_terms:
        raise ModelNeeded("the groups of the random effects are crossed")
    dependence = replace(dependence, cov_type="jackknife")
    nodes = {
        key: fit.with_dependence(rows.among(dependence, fit.rows))
        for key, fit in network.nodes.items()
    }
    return replace(network, nodes=nodes, dependence=dependence)


def sampling_of_groups(
    network: Network, influence: Callable[[Sample], Array], size: int
) -> tuple[Array, BetweenGroups]:
    """Return the covariance of averages over the fitted rows, of which groups are the sample."""
    assert network.rows is not None and (dependence := network.dependence) is not None
    covariance = positive_part(network.rows.variance_of_sum(dependence, influence, size, 1.0))
    return covariance, BetweenGroups.of_sample(covariance, dependence.n_clusters or 2)


def draw_groups(
    sample: Sample, groupings: Sequence[Sequence[str]], count: int, random: np.random.Generator
) -> tuple[Array, dict[str, Column]]:
    """Draw ``count`` rows by whole groups. Also return the groups' columns, numbered anew.

    A group that is drawn twice is two groups. Its rows are repeated by their weights.
    """
    unit = linked([group_codes([sample.column(name) for name in each]) for each in groupings])
    order = unit.argsort(kind="stable")
    ends = np.cumsum(sample.row_weights[order])
    totals = np.bincount(unit, sample.row_weights)
    chosen, starts, sizes = np.zeros(0, int), np.zeros(0), np.zeros(0, int)
    while sizes.sum() < count:
        chosen = np.append(
            chosen, random.integers(totals.size, size=int(count / totals.mean()) + 1)
        )
        starts = np.append(starts, random.random(chosen.size - starts.size))
        sizes = np.ceil(totals[chosen] - starts).astype(int)
    last = int(sizes.cumsum().searchsorted(count))
    steps, copy = (
        ranges(0 * sizes[: last + 1], sizes[: last + 1]),
        np.arange(last + 1).repeat(sizes[: last + 1]),
    )
    whole = int(sizes[:last].sum())
    kept = np.append(
        np.arange(whole), whole + np.sort(random.choice(sizes[last], count - whole, False))
    )
    steps, copy = steps[kept], copy[kept]
    points = (totals.cumsum() - totals)[chosen[copy]] + starts[copy] + steps
    rows = order[ends[:-1].searchsorted(points, "right")]
    names = dict.fromkeys(name for each in groupings for name in each)
    return rows, {name: group_codes([copy, sample.column(name)[rows]]) for name in names}
