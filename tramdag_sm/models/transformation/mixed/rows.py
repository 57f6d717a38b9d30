"""The rows of a mixed model, as functions of the parameters and of their random effects."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.kernels import groups as kernels
from tramdag_sm.models.transformation.kernels.groups import LOADING, LOWER, SCALE, SHIFT, UPPER
from tramdag_sm.models.transformation.kernels.links import FAR
from tramdag_sm.models.transformation.kernels.pieces import OPEN_ABOVE, OPEN_BELOW
from tramdag_sm.models.transformation.likelihood.events import Events
from tramdag_sm.models.transformation.likelihood.full import FullLikelihood
from tramdag_sm.models.transformation.likelihood.links import Link


class Entries(NamedTuple):
    """How the parameters enter each row's channels, as in ``kernels.groups``."""

    values: Array
    places: Array
    channel: Array

    def chained(self, slopes: Array, size: int) -> sparse.csr_array:
        """Turn derivatives in the channels into those in ``size`` parameters, row by row."""
        data, (n_rows, width) = self.values * slopes[:, self.channel], self.values.shape
        starts = np.arange(n_rows + 1) * width
        return sparse.csr_array((data.ravel(), self.places.ravel(), starts), (n_rows, size))


class Varying(NamedTuple):
    """Shifts that vary with the outcome, whose parameters come just before the baseline's."""

    #: Columns by rows; and the baseline's coefficients by functions of the outcome.
    columns: Array
    basis_in_y: Array

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.columns) * self.basis_in_y.shape[1]


def _entries(
    rows: FullLikelihood, events: Events, position: Array, varying: Varying | None
) -> Entries:
    """Lay out the entries of ``events``. Each effect's variable has a ``position``."""
    family, covariates, ones = rows.family, rows.covariates, np.ones(rows.covariates.n_rows)
    layout, n_rows = family.layout, covariates.n_rows
    design = family.row_jacobian(
        covariates, ones, ones, [(events.upper, ones), (events.lower, ones)]
    )
    values, index = design.data.reshape(n_rows, -1), design.indices.reshape(n_rows, -1)
    n_levels = 0 if covariates.levels is None else len(covariates.levels)
    width = events.upper.piece.shape[0] * family.transformation.width
    counts = [layout.n_dense_shift, layout.n_scale, n_levels, width, width]
    parts = [Entries(values, index, np.repeat([SHIFT, SCALE, SHIFT, UPPER, LOWER], counts))]
    effect, variable = layout.random_entries
    places = np.arange(layout.random.start, layout.random.stop)
    parts.append(
        Entries(np.asarray(covariates.random)[effect].T, places, LOADING + position[variable])
    )
    if varying is not None:
        for end in (UPPER, LOWER):
            own = parts[0].channel == end
            in_y = np.einsum(
                "ie,iek->ik", values[:, own], varying.basis_in_y[index[:, own] - layout.n_outer]
            )
            products = (varying.columns.T[:, :, None] * in_y[:, None]).reshape(n_rows, -1)
            places = layout.n_outer + np.arange(varying.size)
            parts.append(Entries(products, places, np.full(varying.size, end)))
        index += varying.size * (index >= layout.n_outer)
    return Entries(
        np.hstack([part.values for part in parts]),
        np.hstack([np.broadcast_to(p.places, p.values.shape) for p in parts], dtype=np.int32),
        np.concatenate([part.channel for part in parts]),
    )


@dataclass(frozen=True, eq=False)
class Rows:
    """A likelihood's rows. A delayed entry is a censored row of its own, with a negative weight."""

    link: Link
    entries: Entries
    #: What the upper end, the lower end and the shift are without the parameters.
    constants: Array
    censored: Array
    weights: Array
    n_params: int
    n_variables: int

    @classmethod
    def of(
        cls, rows: FullLikelihood, is_entry: Array, position: Array, varying: Varying | None
    ) -> "Rows":
        """Take the event of each of ``rows``, or its entry where flagged."""
        events = rows.events if rows.entries is None else rows.events.where(is_entry, rows.entries)
        pieces = np.array([events.upper.piece[0], events.lower.piece[0]])
        constants, offset = np.zeros((3, is_entry.size)), rows.covariates.offset
        constants[:2] = FAR * (pieces == OPEN_ABOVE) - FAR * (pieces == OPEN_BELOW)
        constants[2] = 0.0 if offset is None else offset
        return cls(
            rows.family.link,
            _entries(rows, events, position, varying),
            constants,
            np.zeros(is_entry.size, bool) if events.censored is None else events.censored,
            np.where(is_entry, -1.0, 1.0) * (1.0 if rows.weights is None else rows.weights),
            rows.family.n_params + (varying.size if varying else 0),
            position.size,
        )

    @cached_property
    def has_scale(self) -> bool:
        """Whether there are scale terms."""
        return SCALE in self.entries.channel

    @cached_property
    def is_exact(self) -> bool:
        """Whether no row is censored."""
        return not self.censored.any()

    def at(self, params: Array) -> "State":
        """Fix the parameters."""
        channels = np.zeros((LOADING + self.n_variables, self.weights.size))
        channels[[UPPER, LOWER, SHIFT]] = self.constants
        kernels.add_channels(*self.entries, np.array(params, float), channels)
        precisions = np.exp(np.minimum(-channels[SCALE], 100.0))
        ends = np.array([channels[UPPER], channels[LOWER], self.censored])
        ends[0] += channels[SHIFT]
        ends[1] += channels[SHIFT] * ends[2]
        ends[:2] *= precisions
        return State(self, ends, precisions, channels[LOADING:])


class Cells(NamedTuple):
    """Some rows at every node of their groups, as ``kernels.groups`` takes them."""

    terms: Array
    a: Array
    b: Array
    state: tuple[Array, Array, Array]
    rows: Array
    leaf: Array
    nodes: Array


@dataclass(frozen=True, eq=False)
class State:
    """Rows under some parameters: all that is left to know is their random effects."""

    rows: Rows
    #: The latent values at both ends without those effects, and whether they move the lower one.
    ends: Array
    precisions: Array
    #: What each standard normal variable adds to the shift: variables by rows.
    loadings: Array

    @cached_property
    def latent_loadings(self) -> Array:
        """What they add to the latent value."""
        return self.loadings * self.precisions

    def shifted(self, shift: Array) -> tuple[Array, Array, Array]:
        """Return each row's weighted log-likelihood, slope and curvature with ``shift`` added."""
        rows, (upper, lower, moves), latent = self.rows, self.ends, shift * self.precisions
        censored = None if rows.is_exact else rows.censored
        value, by_a, by_b, aa, bb, ab = rows.link.row_terms(
            upper + latent, lower + moves * latent, censored
        )
        if censored is not None:
            by_a, aa = by_a + moves * by_b, aa + moves * (2 * ab + bb)
        once = rows.weights * self.precisions
        return rows.weights * value, once * by_a, once * self.precisions * aa

    def cells(self, rows: Array, leaf: Array, nodes: Array) -> Cells:
        """Evaluate ``rows`` at the ``nodes`` of their groups, whose places are ``leaf``."""
        a, b = np.empty((2, rows.size, nodes.shape[2]))
        kernels.cell_ends(self.ends, self.latent_loadings, rows, leaf, nodes, a, b)
        censored = None if self.rows.is_exact else self.rows.censored[rows].repeat(a.shape[1])
        terms = self.rows.link.row_terms(a.ravel(), b.ravel(), censored).reshape(6, *a.shape)
        state = self.rows.weights, self.precisions, self.ends[2]
        return Cells(terms, a, b, state, rows, leaf, nodes)

    def slopes(self, cells: Cells, chances: Array, scores: Array | None = None) -> Array:
        """Average the derivatives in the channels over the nodes, and add to any ``scores``."""
        means = np.empty((cells.rows.size, LOADING + self.rows.n_variables))
        scores = np.empty((0, 0, 0)) if scores is None else scores
        kernels.cell_slopes(*cells, chances, means, tuple(self.rows.entries), scores)
        return means

    def curves(self, cells: Cells, chances: Array) -> Array:
        """Average minus the second derivatives: rows by channels by channels."""
        curves = np.empty((cells.rows.size, *[LOADING + self.rows.n_variables] * 2))
        kernels.cell_curves(*cells, chances, self.rows.has_scale, curves)
        return curves

    def information(self, rows: Array, curves: Array) -> Array:
        """Chain the `curves` of some ``rows`` to the parameters."""
        half = np.zeros((self.rows.n_params,) * 2)
        kernels.add_half_information(tuple(self.rows.entries), rows, curves, half)
        return half + half.T
