"""Linear hypotheses, such as ``"age = lwt, smoke = 0"``, as matrices."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import patsy

from tramdag_sm.arrays import Array
from tramdag_sm.errors import listing


def linear_hypothesis(hypothesis: Any, names: Sequence[str]) -> tuple[Array, Array]:
    """Return R and q of the hypothesis R params = q, from any form that patsy takes."""
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    aliases = list(names)
    if isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts):
        # patsy cannot read names such as "(0, 1]", so it gets stand-ins.
        aliases = [f"p{k}_" for k in range(len(names))]
        lookup = dict(zip(names, aliases, strict=True))
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![\w.])(?:{longest_first})(?![\w.])")
        texts = [pattern.sub(lambda match: lookup[match.group()], text) for text in texts]
    elif isinstance(texts, Mapping):
        texts = dict(texts)
    try:
        constraint = patsy.DesignInfo(aliases).linear_constraint(texts)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(
            f"Cannot read the hypothesis {hypothesis!r}. It takes text in the names "
            f"{listing(names)}, or a matrix of {len(names)} columns."
        ) from error
    return np.asarray(constraint.coefs, dtype=float), np.ravel(constraint.constants)
