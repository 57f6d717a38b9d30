"""Responses, located on the transformation's pieces."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Response
from tramdag_sm.kernels.elementwise import applied, logarithm
from tramdag_sm.models.transformation.baseline.transformation import Points, Transformation
from tramdag_sm.models.transformation.kernels.pieces import OPEN_ABOVE, OPEN_BELOW, OPEN_PIECES
from tramdag_sm.node.covariates import Covariates, take_columns
from tramdag_sm.threads import row_blocks, thread_map

_NARROW = 1e-7  # in pieces: a narrower interval's probability is its density times its width


@dataclass(frozen=True)
class Events:
    """What was observed of each row.

    A censored row lies between ``lower`` and ``upper``. An exact row lies at ``upper``,
    and its ``lower`` points at the derivative of h.
    """

    upper: Points
    lower: Points
    censored: Array | None
    #: The log slope of the axis at exact rows, which no parameter changes.
    log_jacobian: Array
    #: Each row's level, if all rows lie between neighbours in one set of plain cutpoints.
    level: Array | None = None

    @cached_property
    def in_one_piece(self) -> bool:
        """Whether no row has two finite ends in different pieces."""
        if self.censored is None:
            return True
        upper, lower = self.upper.piece[0], self.lower.piece[0]
        are_finite = np.minimum(upper, lower) >= OPEN_PIECES
        return not (self.censored & (upper != lower) & are_finite).any()

    @cached_property
    def finite_end(self) -> Points | None:
        """The one point of h that each row involves; None if some row lies between two."""
        upper, lower = self.upper, self.lower
        if self.censored is None:
            return upper
        is_open = upper.piece[0] == OPEN_ABOVE
        if (self.censored != (is_open | (lower.piece[0] == OPEN_BELOW))).any():
            return None
        piece = np.where(is_open, lower.piece, upper.piece)
        return Points(piece, np.where(is_open, lower.t, upper.t))

    def where(self, flags: Array, others: "Events") -> "Events":
        """Take the flagged rows from ``others``."""
        upper, lower = (
            Points(np.where(flags, new.piece, old.piece), np.where(flags, new.t, old.t))
            for old, new in ((self.upper, others.upper), (self.lower, others.lower))
        )
        old, new = (False if e.censored is None else e.censored for e in (self, others))
        return Events(upper, lower, np.where(flags, new, old), self.log_jacobian * ~flags)

    def take(self, rows: Array | slice) -> "Events":
        """Select rows."""
        return Events(
            self.upper.take(rows),
            self.lower.take(rows),
            None if self.censored is None else take_columns(self.censored, rows),
            take_columns(self.log_jacobian, rows),
            None if self.level is None else take_columns(self.level, rows),
        )


def _nearest_levels(transformation: Transformation, y: Array, covariates: Covariates) -> Array:
    """Move the values of a rounded outcome to the point mass whose cell holds them."""
    y = y.copy()
    for stratum, rows in covariates.strata(len(transformation.baselines)):
        axis = transformation.baselines[stratum].axis
        if axis.is_discrete:
            y[rows] = axis.atoms[axis.nearest_atom(y[rows])]
    return y


def bounding_positions(
    transformation: Transformation, response: Response, covariates: Covariates, snap: bool
) -> tuple[Array, Array, Array]:
    """Return the positions between which each row lies, and the axis' slope at the upper.

    They are equal for an exact value without a point mass. ``snap`` moves unseen values
    of a discrete outcome to the nearest seen one.
    """
    has_atoms = any(baseline.axis.atoms.size for baseline in transformation.baselines)
    y = response.upper
    exact = np.True_ if response.is_exact else response.lower == y
    if snap and has_atoms:
        y = np.where(exact, _nearest_levels(transformation, y, covariates), y)
    upper, slope = transformation.locate(y, covariates)
    lower = transformation.locate(y, covariates, strict=True)[0] if has_atoms else upper
    if not response.is_exact:
        lower = np.where(exact, lower, transformation.locate(response.lower, covariates)[0])
    return lower, upper, slope


def _locate_block(
    transformation: Transformation, response: Response, covariates: Covariates, snap: bool
) -> Events:
    lower, upper, slope = bounding_positions(transformation, response, covariates, snap)
    with np.errstate(divide="ignore", invalid="ignore"):
        if lower is upper:
            top = transformation.points(upper, covariates)
            return Events(top, transformation.slopes(top), None, applied(logarithm, slope))
        censored = upper - lower > _NARROW
        slope = np.where(response.lower == response.upper, slope, upper - lower)
        log_jacobian = applied(logarithm, np.where(censored, 1.0, np.fmax(slope, 0.0)))
    top = transformation.points(upper, covariates, left=censored)  # a level stays in one piece
    bottom = transformation.points(np.where(censored, lower, upper), covariates)
    piece = np.where(censored, bottom.piece, transformation.slopes(bottom).piece)
    return Events(top, Points(piece, bottom.t), censored, log_jacobian)


def locate_events(
    transformation: Transformation, response: Response, covariates: Covariates, snap: bool = False
) -> Events:
    """Locate a response, block by block so that temporaries stay in the cache."""
    axis, blocks = transformation.baselines[0].axis, row_blocks(covariates.n_rows)
    alike = covariates.stratum is None and covariates.curves is None
    if alike and response.is_exact and axis.is_discrete:  # locate each level once
        levels = Covariates(np.empty((0, axis.atoms.size)))
        located = _locate_block(transformation, Response.exact(axis.atoms), levels, False)
        level = axis.nearest_atom(response.upper)
        is_plain = transformation.baselines[0].kind == "cutpoints"
        return replace(located.take(level), level=level.astype(np.int32) if is_plain else None)
    if len(blocks) == 1:
        return _locate_block(transformation, response, covariates, snap)
    shapes = replace(covariates, dense=covariates.dense[:0], levels=None, offset=None)
    n_rows, n_slots = covariates.n_rows, 1 if shapes.curves is None else shapes.curves.shape[0]
    pieces = np.empty((2, n_slots, n_rows), np.int32)
    # Memory that is never written costs nothing: exact rows need only the first t.
    t, censored, log_jacobian = np.empty((2, n_rows)), np.zeros(n_rows, bool), np.empty(n_rows)

    def fill(rows: slice) -> bool:
        block = _locate_block(transformation, response.take(rows), shapes.take(rows), snap)
        pieces[0, :, rows], pieces[1, :, rows] = block.upper.piece, block.lower.piece
        t[0, rows], log_jacobian[rows] = block.upper.t, block.log_jacobian
        if block.censored is not None:
            t[1, rows], censored[rows] = block.lower.t, block.censored
        return block.censored is None

    if all(list(thread_map(fill, blocks))):
        return Events(Points(pieces[0], t[0]), Points(pieces[1], t[0]), None, log_jacobian)
    return Events(Points(pieces[0], t[0]), Points(pieces[1], t[1]), censored, log_jacobian)
