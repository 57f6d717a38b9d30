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
from tramdag_sm.fit.search.greedy import Greedy, Product
from tramdag_sm.fit.search.grid import RISING, Ramp, is_line
from tramdag_sm.fit.search.regression import SPANNED, Regression
from tramdag_sm.fit.search.selection import Selection

_ROWS_PER_LINE = 2  # with fewer, the lines are shrunk as the outcome's are
_ROWS_PER_HINGE, _HINGES = 20, 6
_SWEEPS = 4
_FEWEST_ROWS = 25  # in fewer, some product may match a treatment by chance


def _independent_rows(fit: Regression) -> float:
    return fit.df / fit.dispersion


def guard_products(greedy: Greedy, linear: Regression) -> list[Product]:
    """Return the products without ``by`` that explain a linear term.

    Here a little bias costs more than a little noise, so each input that bends gets more hinges.
    """
    if _independent_rows(linear) < _FEWEST_ROWS:
        return []
    plain = replace(greedy, scopes=[scope for scope in greedy.scopes if scope.main is None])
    own = plain.search(linear, (), _SWEEPS).chosen
    bent = ((p.term, ramp.input) for p in own if not is_line(p.ramps) for ramp in p.ramps)
    hinges = [
        Product(term, 0, (Ramp(j, RISING, knot),))
        for term, j in dict.fromkeys(bent)
        for knot in greedy.scopes[term].grid.spread_knots(j, _HINGES)
    ]
    return own + hinges[: int(_independent_rows(linear) / _ROWS_PER_HINGE)]


def guards(selection: Selection, linear: Mapping[str, tuple[Regression, list[Product]]]) -> Array:
    """Regress each linear term on its products, on every line, and on the outcome's shrunk parts.

    The terms come with their regression on the model's other terms. Returns two sets of
    functions: the parts that have no prior, and those that have the outcome's.
    """
    features, greedy = selection.features, selection.features.greedy
    is_main = np.array([scope.main is None for scope in greedy.scopes])[features.terms]
    priors = np.full(is_main.size, np.inf)
    priors[selection.used] = selection.precisions
    of_lines = [k for k, part in enumerate(features.shrunk) if part.is_linear]
    are_lines = np.isin(features.parts, of_lines) & is_main
    found = [np.zeros((2, is_main.size, 0))]
    for name, (fit, products) in linear.items():
        precisions = np.where(is_main, priors, np.inf)
        if _ROWS_PER_LINE * (are_lines.sum() + len(products)) < _independent_rows(fit):
            precisions[are_lines] = 0.0
        precisions[[features.products.index(product) for product in products]] = 0.0
        used, (gram, scores) = np.isfinite(precisions), features.given(fit)
        gram, scores = gram[np.ix_(used, used)], scores[used]
        floor = SPANNED * np.square(features.columns[used]).sum(axis=1) + 1e-100
        slopes = np.linalg.solve(gram + np.diag(precisions[used] + floor), scores)
        explained = (slopes * scores).sum(axis=0) / np.square(fit.residuals).sum(axis=1).clip(
            1e-200
        )
        if explained.max() > 1 - 1e-7:
            raise ValueError(
                f"{name!r} is an exact function of the parents in cs(), so its effect cannot be "
                "told from theirs. Leave out any columns from which it was computed."
            )
        found.append(np.zeros((2, used.size, slopes.shape[1])))
        found[-1][(precisions[used] > 0).astype(int), used.nonzero()[0]] = slopes
    return np.concatenate(found, axis=2)
