"""A fitted DAG: what every causal query starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.graph import Graph
from tramdag_sm.estimation.covariance import Dependence
from tramdag_sm.fitting.fit import NodeFit
from tramdag_sm.fitting.sample import RowCounts, Sample
from tramdag_sm.fitting.structure import Structure

#: Internal parameters by node.
Params = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Network:
    """A graph with a fit for each node, in the graph's order."""

    graph: Graph
    nodes: Mapping[str, NodeFit]
    counts: RowCounts
    #: The rows of every node; with ``missing="nodewise"``, all rows of which each node
    #: uses some, and then with no columns. None once the data are removed, and for rows
    #: that are not in memory.
    sample: Sample | None = None
    dependence: Dependence | None = None
    #: The robust covariance of all nodes' internal parameters, in order. It stands in for
    #: the rows' scores once the data are removed.
    joint_covariance: Array | None = None

    @classmethod
    def of_node(cls, fit: NodeFit) -> "Network":
        """Treat a lone node as a DAG whose other variables are exogenous."""
        name = fit.structure.outcome.name
        rows = None if fit.problem is None else fit.problem.sample
        sample = rows if isinstance(rows, Sample) else None
        graph = Graph({name: fit.structure.predictors.variables})
        return cls(graph, {name: fit}, fit.counts, sample, fit.dependence)

    @cached_property
    def structures(self) -> dict[str, Structure]:
        """Each node's model, which holds no rows."""
        return {name: fit.structure for name, fit in self.nodes.items()}

    @cached_property
    def params(self) -> Params:
        """Each node's estimate."""
        return {name: fit.params for name, fit in self.nodes.items()}

    @property
    def is_robust(self) -> bool:
        """Whether the covariance is a sandwich, under which the nodes are correlated."""
        return any(fit.cov_type != "nonrobust" for fit in self.nodes.values())

    @property
    def why_no_rows(self) -> str:
        """Say why ``sample`` is None."""
        removed = all(fit.problem is None for fit in self.nodes.values())
        where = "were removed from this result" if removed else "are in a Dask DataFrame"
        return f"The fitted rows {where}"

    def places(self, part: Sample) -> Array | slice:
        """Return where the rows of ``part`` are among the network's."""
        assert self.sample is not None
        if part.table.n_rows == self.sample.table.n_rows:
            return slice(None)
        every = np.arange(len(part.frame))
        return np.searchsorted(every[self.sample.positions], every[part.positions])
