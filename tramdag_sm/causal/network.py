"""A fitted DAG: what every causal query starts from."""

from collections.abc import Mapping
from dataclasses import dataclass

from tramdag_sm.causal.graph import Graph
from tramdag_sm.estimation.covariance import Dependence
from tramdag_sm.fitting.fit import NodeFit
from tramdag_sm.fitting.sample import RowCounts, Sample


@dataclass(frozen=True, eq=False)
class Network:
    """A graph with a fit for each node, in the graph's order."""

    graph: Graph
    nodes: Mapping[str, NodeFit]
    counts: RowCounts
    #: The rows of every node; with ``missing="nodewise"``, all rows of which each node
    #: uses some, and then with no columns. None once the data are removed.
    sample: Sample | None = None
    dependence: Dependence | None = None
