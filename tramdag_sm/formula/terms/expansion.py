"""The functions of which a term of many parents is made: products of ramps, and bumps."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.kernels.matern import matern
from tramdag_sm.kernels.products import multiply_ramps
from tramdag_sm.threads import row_blocks

MAX_DEGREE = 4  # of a product
PLACES = 2 ** np.arange(MAX_DEGREE)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Factors as standardised numbers: a number itself, or the indicator of a level."""

    factors: list[Factor]
    #: Each input's place in ``factors``, and its level or -1.
    owners: Array
    levels: Array
    origins: Array
    units: Array

    def of_factor(self, place: int, values: Array) -> Array:
        """Return one factor's inputs, by rows."""
        own = self.owners == place
        if self.factors[place].levels is not None:
            values = values == self.levels[own, None]
        elif not np.isfinite(values).all():
            raise ValueError(f"{self.factors[place].name!r} has infinite or undefined values.")
        return (values - self.origins[own, None]) / self.units[own, None]

    def matrix(self, values: Mapping[Factor, Array]) -> Array:
        """Return inputs by rows."""
        return np.vstack([self.of_factor(k, values[f]) for k, f in enumerate(self.factors)])


@dataclass(frozen=True, eq=False)
class Products:
    """Products of lines, hinges and steps, laid out for `multiply_ramps`."""

    inputs: Array
    ramps: Array

    def at(self, values: Array) -> Array:
        """Return products by rows."""
        count, ones = len(self.inputs), np.ones((1, values.shape[1]))
        out, every = np.empty((count, ones.size)), np.arange(count)
        multiply_ramps(values, self.inputs, self.ramps, ones, 0 * every, every, out)
        return out

    def only(self, places: Array) -> "Products":
        """Keep the ramps at the ``places`` that are flagged, in all products or in each."""
        return Products(np.where(places, self.inputs, -1), self.ramps)

    def moments(self, values: Array, weights: Array) -> Array:
        """Return products by sets of their ramps, coded in binary: the means of their products."""
        found = np.ones((len(self.inputs), 2**MAX_DEGREE))
        degrees = (self.inputs >= 0).sum(axis=1)
        for code in range(1, 2**MAX_DEGREE):
            some = degrees >= code.bit_length()
            part = Products(self.inputs[some], self.ramps[some]).only(code & PLACES > 0)
            found[some, code] = sum(
                part.at(values[:, rows].copy()) @ weights[rows]
                for rows in row_blocks(weights.size, 4096)
            )
        return found


@dataclass(frozen=True, eq=False)
class Surface:
    """Matérn bumps over some inputs. Their centres are simulated, so they give away no row."""

    inputs: Array
    #: Each input's values at some knots, and its positions there in units of its length scale.
    knots: Array
    positions: Array
    #: Inputs by bumps.
    centres: Array

    def points(self, values: Array) -> Array:
        """Return the rows' positions. Beyond the fitted range they stay as they are."""
        curves = zip(self.inputs, self.knots, self.positions, strict=True)
        points = [np.interp(values[j], knots, positions) for j, knots, positions in curves]
        return np.reshape(points, (self.inputs.size, values.shape[1]))

    def at(self, values: Array) -> Array:
        """Return bumps by rows."""
        return matern(self.points(values), self.centres)[0]


FLAT = Surface(np.empty(0, int), np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0)))
