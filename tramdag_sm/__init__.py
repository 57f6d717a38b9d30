"""Transformation models and causal DAGs of them, for statsmodels."""

from tramdag_sm import datasets
from tramdag_sm.api.dag.model import TramDAG
from tramdag_sm.api.dag.posterior import TramDAGPosterior
from tramdag_sm.api.dag.results import TramDAGResults
from tramdag_sm.api.loading import load
from tramdag_sm.api.multinomial import Multinom, MultinomResults
from tramdag_sm.api.node.competing import CompetingResults
from tramdag_sm.api.node.posterior import PosteriorResults
from tramdag_sm.api.pooling import PooledResults, pool
from tramdag_sm.api.transformation.presets import (
    BoxCox,
    Colr,
    Coxph,
    Lehmann,
    Lm,
    Polr,
    Survreg,
    TransformationModel,
)
from tramdag_sm.api.transformation.results import TransformationResults
from tramdag_sm.errors import (
    ConvergenceWarning,
    CounterfactualWarning,
    ExtrapolationWarning,
    FewClustersWarning,
    MissingDataWarning,
    OverlapWarning,
    SeparationError,
    SeparationWarning,
    UnreliableDrawsError,
)
from tramdag_sm.threads import get_num_threads, set_num_threads

__version__ = "0.10.1"

__all__ = [
    "BoxCox",
    "Colr",
    "CompetingResults",
    "ConvergenceWarning",
    "CounterfactualWarning",
    "Coxph",
    "ExtrapolationWarning",
    "FewClustersWarning",
    "Lehmann",
    "Lm",
    "MissingDataWarning",
    "Multinom",
    "MultinomResults",
    "OverlapWarning",
    "Polr",
    "PooledResults",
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
    "__version__",
    "datasets",
    "get_num_threads",
    "load",
    "pool",
    "set_num_threads",
]
