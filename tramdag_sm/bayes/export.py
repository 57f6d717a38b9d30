"""Posterior draws for ArviZ."""

from collections.abc import Mapping
from typing import Any

from tramdag_sm.bayes.posterior import NodePosterior


def to_arviz(variables: Mapping[str, NodePosterior]) -> Any:
    """Return one chain, with a vector of parameters under each name."""
    try:
        import arviz
    except ImportError:
        raise ImportError("`to_arviz` needs ArviZ: pip install 'tramdag_sm[arviz]'") from None
    dims = {name: ["term" if len(variables) == 1 else f"{name}_term"] for name in variables}
    draws = {name: posterior.chain.draws[None].copy() for name, posterior in variables.items()}
    coords = {
        dims[name][0]: posterior.structure.param_names for name, posterior in variables.items()
    }
    if int(arviz.__version__.partition(".")[0]) >= 1:  # it takes the groups as one mapping
        draws = {"posterior": draws}  # type: ignore[dict-item]
    return arviz.from_dict(draws, coords=coords, dims=dims)
