"""Transformation models and causal DAGs of them, for statsmodels."""

from tramdag_sm import datasets
from tramdag_sm.dag.model import TramDAG
from tramdag_sm.dag.results import TramDAGResults
from tramdag_sm.errors import (
    ConvergenceWarning,
    ExtrapolationWarning,
    FewClustersWarning,
    SeparationError,
    SeparationWarning,
)
from tramdag_sm.estimation.threads import get_num_threads, set_num_threads
from tramdag_sm.nodes.model import TransformationModel
from tramdag_sm.nodes.presets import BoxCox, Colr, Coxph, Lehmann, Lm, Polr, Survreg
from tramdag_sm.nodes.results import TransformationResults

__all__ = [
    "BoxCox",
    "Colr",
    "ConvergenceWarning",
    "Coxph",
    "ExtrapolationWarning",
    "FewClustersWarning",
    "Lehmann",
    "Lm",
    "Polr",
    "SeparationError",
    "SeparationWarning",
    "Survreg",
    "TramDAG",
    "TramDAGResults",
    "TransformationModel",
    "TransformationResults",
    "datasets",
    "get_num_threads",
    "set_num_threads",
]
