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
from tramdag_sm.fit.search.greedy import search
from tramdag_sm.fit.search.grid import RISING, Ramp, is_line
from tramdag_sm.fit.search.regression import SPANNED, Regression
from tramdag_sm.fit.search.selection import Features, Selection
from tramdag_sm.fit.search.space import Product, Space

_ROWS_PER_LINE = 2  # with fewer, the lines are shrunk as the outcome's are
_ROWS_PER_HINGE, _HINGES = 20, 6
_ROWS_PER_DF, _UNDERSMOOTHING = 10, 10.0  # with as many rows, the shrunk parts are freed too
_SWEEPS = 4
_FEWEST_ROWS = 25  # in fewer, some product may match a treatment by chance


def guard_products(space: Space, linear: Regression) -> list[Product]:
    """Return the products without ``by`` that explain a linear term.

    Here a little bias costs more than a little noise, so each input that bends gets more hinges.
    """
    if linear.independent_rows < _FEWEST_ROWS:
        return []
    plain = replace(space, scopes=[scope for scope in space.scopes if scope.main is None])
    own = search(plain, linear, (), _SWEEPS).chosen
    bent = ((p.term, ramp.input) for p in own if not is_line(p.ramps) for ramp in p.ramps)
    hinges = [
        Product(term, 0, (Ramp(j, RISING, knot),))
        for term, j in dict.fromkeys(bent)
        for knot in space.scopes[term].grid.spread_knots(j, _HINGES)
    ]
    return own + hinges[: int(linear.independent_rows / _ROWS_PER_HINGE)]


def _slopes(features: Features, sums: tuple[Array, Array], precisions: Array) -> Array:
    """Solve a ridge regression. An infinite precision leaves its feature out."""
    used, slopes = np.isfinite(precisions), np.zeros(sums[1].shape)
    ridge = precisions[used] + SPANNED * np.square(features.columns[used]).sum(axis=1) + 1e-100
    slopes[used] = np.linalg.solve(sums[0][np.ix_(used, used)] + np.diag(ridge), sums[1][used])
    return slopes


def _guard(selection: Selection, name: str, fit: Regression, products: list[Product]) -> Array:
    """Regress a linear term on its products, on every line, and on the outcome's shrunk parts."""
    features, rows, sums = selection.features, fit.independent_rows, selection.features.given(fit)
    precisions = np.full(features.terms.size, np.inf)
    precisions[selection.used] = selection.precisions * (features.parts[selection.used] >= 0)
    precisions[[features.products.index(product) for product in products]] = 0.0
    is_main = np.array([scope.main is None for scope in features.space.scopes])[features.terms]
    are_lines = np.isin(
        features.parts, [k for k, part in enumerate(features.shrunk) if part.is_linear]
    )
    if _ROWS_PER_LINE * ((are_lines & is_main).sum() + len(products)) < rows:
        precisions[are_lines] = 0.0
    precisions[~is_main], is_ample = np.inf, _ROWS_PER_DF * selection.df.sum() < rows
    slopes = _slopes(features, sums, precisions / (_UNDERSMOOTHING if is_ample else 1.0))
    explained = (slopes * sums[1]).sum(axis=0) / np.square(fit.residuals).sum(axis=1).clip(1e-200)
    if explained.max() > 1 - 1e-7:
        raise ValueError(
            f"{name!r} is an exact function of the parents in cs(), so its effect cannot be "
            "told from theirs. Leave out any columns from which it was computed."
        )
    if not is_ample:
        return slopes * np.array([precisions == 0, precisions > 0])[..., None]
    # A shrunk fit is no projection. As one column it would spoil that on the other features.
    flat = _slopes(features, sums, np.where(precisions == 0, 0.0, np.inf))
    free = np.hstack([flat, slopes - flat])
    return np.array([free, 0 * free])


def guards(selection: Selection, linear: Mapping[str, tuple[Regression, list[Product]]]) -> Array:
    """Return two sets of functions: those to leave free, and those that get the outcome's prior.

    Each linear term comes with its regression on the model's other terms, and its products.
    """
    found = (_guard(selection, name, *given) for name, given in linear.items())
    return np.concatenate([np.zeros((2, selection.features.terms.size, 0)), *found], axis=2)
