"""Causal effects of a fitted node."""

from tramdag_sm.fitting.fit import NodeFit


class EffectMethods:
    """Part of `TransformationResults`."""

    node: NodeFit
