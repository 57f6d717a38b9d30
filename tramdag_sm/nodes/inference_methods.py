"""Tests, intervals and residuals of a fitted node."""

from tramdag_sm.fitting.fit import NodeFit


class InferenceMethods:
    """Part of `TransformationResults`."""

    node: NodeFit
