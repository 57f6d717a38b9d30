"""The causal queries of a fitted DAG."""

from tramdag_sm.causal.network import Network


class CausalMethods:
    """Part of `TramDAGResults`."""

    network: Network
