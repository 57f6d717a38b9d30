"""Transformation models and causal DAGs of them, for statsmodels."""

from tramdag_sm import datasets
from tramdag_sm.bayes.posterior import UnreliableDrawsError
from tramdag_sm.causal.simulation import CounterfactualWarning
from tramdag_sm.dag.model import TramDAG
from tramdag_sm.dag.posterior import TramDAGPosterior
from tramdag_sm.dag.results import TramDAGResults
from tramdag_sm.errors import (
    ConvergenceWarning,
    ExtrapolationWarning,
    FewClustersWarning,
    SeparationError,
    SeparationWarning,
)
from tramdag_sm.estimation.threads import get_num_threads, set_num_threads
from tramdag_sm.loading import load
from tramdag_sm.nodes.model import TransformationModel
from tramdag_sm.nodes.posterior import PosteriorResults
from tramdag_sm.nodes.presets import BoxCox, Colr, Coxph, Lehmann, Lm, Polr, Survreg
from tramdag_sm.nodes.results import TransformationResults

__all__ = [
    "BoxCox",
    "Colr",
    "ConvergenceWarning",
    "CounterfactualWarning",
    "Coxph",
    "ExtrapolationWarning",
    "FewClustersWarning",
    "Lehmann",
    "Lm",
    "Polr",
    "PosteriorResults",
    "SeparationError",
    "SeparationWarning",
    "Survreg",
    "TramDAG",
    "TramDAGPosterior",
    "TramDAGResults",
    "TransformationModel",
    "TransformationResults",
    "UnreliableDrawsError",
    "datasets",
    "get_num_threads",
    "load",
    "set_num_threads",
]
