"""Smooth terms of a fitted node."""

from tramdag_sm.fitting.fit import NodeFit


class SmoothMethods:
    """Part of `TransformationResults`."""

    node: NodeFit
