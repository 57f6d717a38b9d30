"""What the graph alone implies, with or without a fit."""

import pandas as pd

from tramdag_sm.causal import separation
from tramdag_sm.causal.graph import Graph
from tramdag_sm.causal.separation import MAX_SETS, Names


class GraphMethods:
    """Part of `TramDAG` and of `TramDAGResults`."""

    graph: Graph

    def adjustment_sets(
        self, treatment: Names, outcome: str, *, unobserved: Names = (), max_sets: int = MAX_SETS
    ) -> list[list[str]]:
        """List the minimal sets of variables that suffice to adjust for a total effect.

        The exogenous variables may be dependent in any way, so they count as sharing a hidden
        cause. A modelled root, such as ``"age ~ 1"``, is independent of the other roots.

        Parameters
        ----------
        treatment : str or list of str
            Several are set jointly.
        outcome : str
            A censored node goes by the name of its time.
        unobserved : str or list of str, optional
            Variables that may not be adjusted for.
        max_sets : int
            Refuse if there are more sets than this.

        Returns
        -------
        list of list of str
            Each set is sorted, and the smallest come first. ``[[]]`` means that no adjustment
            is needed.

        Raises
        ------
        ValueError
            If no set suffices. The message says why.

        Examples
        --------
        >>> from tramdag_sm import TramDAG
        >>> TramDAG(["t ~ z", "w ~ z", "y ~ t + w"]).adjustment_sets("t", "y")
        [['w'], ['z']]
        """
        return separation.adjustment_sets(self.graph, treatment, outcome, unobserved, max_sets)

    def implied_independencies(self) -> pd.DataFrame:
        """List a conditional independence for each pair of variables that has no edge.

        Two exogenous variables have none, since they may be dependent in any way.

        Returns
        -------
        DataFrame
            ``variable`` is ``independent_of`` an earlier one, ``given`` a sorted list of its
            own parents from which none can be left out.
        """
        return separation.implied_independencies(self.graph)
