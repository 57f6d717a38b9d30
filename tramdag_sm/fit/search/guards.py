"""Columns that keep a linear term's coefficient from standing in for what the search left out.

A confounder can be too weak in the outcome to be chosen, and still bias a treatment. So the node
also gets the linear term's own regression on the parents, as in Robinson's partialling-out and the
double selection of Belloni, Chernozhukov and Hansen. What is left of the term is then unrelated
to what the outcome's fit could have missed or shrunk.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.blocks import Posterior
from tramdag_sm.fit.search.greedy import Greedy
from tramdag_sm.fit.search.regression import SPANNED, Regression
from tramdag_sm.fit.search.selection import Selection, lines

_ROWS_PER_LINE = 4  # with fewer, the lines are shrunk
_SWEEPS = 4


def _regress(name: str, linear: Regression, columns: Array, precisions: Array) -> Array:
    """Return the coefficients of a linear term's columns on others, under a ridge."""
    gram, scores = linear.gram(columns), columns @ linear.residuals.T
    floor = SPANNED * np.square(columns).sum(axis=1) + 1e-100
    slopes = np.linalg.solve(gram + np.diag(precisions + floor), scores)
    left = linear.residuals - slopes.T @ linear.left(columns)
    if (np.square(left).sum(axis=1) < 1e-10 * np.square(linear.residuals).sum(axis=1)).any():
        raise ValueError(
            f"{name!r} is an exact function of the parents in cs(), so its effect cannot be told "
            "from theirs. Leave out the columns from which it was computed."
        )
    return slopes


def with_guards(
    greedy: Greedy, base: Regression, selection: Selection, linear: Mapping[str, Regression]
) -> tuple[Posterior, Array]:
    """Return the selection's posterior, and a function of its features for each linear column.

    ``linear`` holds each term's regression on the model's other terms.
    """
    mains = [term for term, scope in enumerate(greedy.scopes) if scope.main is None]
    plain = replace(greedy, scopes=greedy.scopes[: len(mains)])
    chosen = [product for product in selection.choice.chosen if product.term in mains]
    every = [line for term in mains for line in lines(greedy, term)] if linear else []
    own = {
        name: plain.search(fit.with_free(greedy.columns(chosen)), (), _SWEEPS).chosen
        for name, fit in linear.items()
    }
    spare = [*selection.choice.pool, *every, *(p for products in own.values() for p in products)]
    spare = [product for product in dict.fromkeys(spare) if product not in selection.choice.chosen]
    posterior = Posterior(greedy, base, selection, spare)
    n_chosen, size = len(posterior.chosen), posterior.size
    guards = [np.zeros((posterior.terms.size, 0))]
    for name, fit in linear.items():
        flat, wanted = {*own[name]}, {*own[name], *every}
        used = np.isin(posterior.terms, mains) & np.array(
            [True] * size + [p in wanted for p in spare], bool
        )
        precisions = np.zeros(used.size)
        precisions[n_chosen:size] = 1.0
        if _ROWS_PER_LINE * len(every) > base.df:
            shrunk = size + np.flatnonzero([product not in flat for product in spare])
            precisions[shrunk] = len(every) * np.square(greedy.whitening.roots).mean()
        guards.append(np.zeros((used.size, len(fit.residuals))))
        guards[-1][used] = _regress(name, fit, posterior.columns[used], precisions[used])
    return posterior, np.hstack(guards)
