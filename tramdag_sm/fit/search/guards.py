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
from tramdag_sm.fit.search.greedy import Choice, Greedy, Product
from tramdag_sm.fit.search.regression import SPANNED, Regression
from tramdag_sm.fit.search.selection import Selection
from tramdag_sm.formula.terms.expansion import Surface

_ROWS_PER_LINE = 5  # with fewer, the lines are shrunk as the outcome's are
_SWEEPS = 3


def guard_products(greedy: Greedy, choice: Choice, linear: Regression) -> list[Product]:
    """Return the outcome's products without ``by``, and those that a linear term adds to them."""
    plain = replace(greedy, scopes=[scope for scope in greedy.scopes if scope.main is None])
    chosen = [product for product in choice.chosen if product.term < len(plain.scopes)]
    return chosen + plain.search(linear.with_free(greedy.columns(chosen)), (), _SWEEPS).chosen


def guards(selection: Selection, linear: Mapping[str, tuple[Regression, list[Product]]]) -> Array:
    """Regress each linear term on its products, on every line, and on the outcome's surface.

    The terms come with their regression on the model's other terms. Returns two sets of
    functions: the parts that have no prior, and those that have the outcome's.
    """
    features = selection.features
    is_main = np.array([scope.main is None for scope in features.greedy.scopes])[features.terms]
    priors = np.full(is_main.size, np.inf)
    priors[selection.used] = selection.precisions
    for k, part in enumerate(features.shrunk):
        if (
            not isinstance(part.source, Surface)
            and _ROWS_PER_LINE * len(part.source) < features.base.df
        ):
            priors[features.parts == k] = 0.0
    found = [np.zeros((2, is_main.size, 0))]
    for name, (fit, products) in linear.items():
        precisions = np.where(is_main, priors, np.inf)
        precisions[[features.products.index(product) for product in products]] = 0.0
        used, (gram, scores) = np.isfinite(precisions), features.given(fit)
        gram, scores = gram[np.ix_(used, used)], scores[used]
        floor = SPANNED * np.square(features.columns[used]).sum(axis=1) + 1e-100
        slopes = np.linalg.solve(gram + np.diag(precisions[used] + floor), scores)
        if (
            (slopes * scores).sum(axis=0) > (1 - 1e-7) * np.square(fit.residuals).sum(axis=1)
        ).any():
            raise ValueError(
                f"{name!r} is an exact function of the parents in cs(), so its effect cannot be "
                "told from theirs. Leave out the columns from which it was computed."
            )
        found.append(np.zeros((2, used.size, slopes.shape[1])))
        found[-1][(precisions[used] > 0).astype(int), used.nonzero()[0]] = slopes
    return np.concatenate(found, axis=2)
