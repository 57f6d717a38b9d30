"""Choosing among some columns from their products, by adding, dropping and swapping."""

from dataclasses import dataclass

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.regression import SPANNED
from tramdag_sm.kernels.products import sweep

_MOST_MOVES = 300


def falls(scores: Array, sizes: Array, along: Array, slopes: Array, variances: Array) -> Array:
    """Return how much each candidate would lower the squared residuals, in each chosen one's place.

    The last row is for adding it. The candidates have ``scores`` and ``sizes`` given the chosen
    columns, and coefficients ``along`` them. Those have ``slopes`` of the given ``variances``.
    """
    moved = np.vstack([along / variances[:, None], np.zeros(sizes.size)])
    slopes, lost = (
        np.vstack([slopes, np.zeros(scores.shape[1])]),
        np.square(slopes).sum(axis=1) / variances,
    )
    sizes = sizes + moved * np.vstack([along, np.zeros(sizes.size)])
    squares = np.square(scores + moved[..., None] * slopes[:, None]).sum(axis=2)
    gains = np.divide(squares, sizes, out=np.zeros(sizes.shape), where=sizes > SPANNED * 100)
    return gains - np.append(lost, 0.0)[:, None]


@dataclass(eq=False)
class Stepwise:
    """The products of columns of unit length and, last, the responses; swept on the chosen."""

    matrix: Array
    chosen: Array
    #: The squared residuals, with any penalty, and their degrees of freedom.
    squares: float
    count: float

    @classmethod
    def of(
        cls, gram: Array, scores: Array, start: Array, squares: float, count: float
    ) -> "Stepwise":
        """Choose the columns that ``start`` flags, but for those that earlier ones span."""
        matrix = np.block([[gram, scores], [scores.T, np.zeros((scores.shape[1],) * 2)]])
        spent = start.sum() * scores.shape[1]
        stepwise = cls(matrix, np.zeros(start.size, bool), squares, max(count - spent, 1.0))
        for k in start.nonzero()[0].tolist():
            if matrix[k, k] > SPANNED:
                stepwise.flip(k)
        return stepwise

    def copy(self) -> "Stepwise":
        """Return a copy, to be moved on its own."""
        return Stepwise(self.matrix.copy(), self.chosen.copy(), self.squares, self.count)

    def flip(self, k: int) -> None:
        """Add or drop a column."""
        change = np.square(self.matrix[k, self.chosen.size :]).sum() / self.matrix[k, k]
        self.squares = max(self.squares - change, 1e-14 * self.squares)
        self.chosen[k] ^= True
        sweep(self.matrix, k)

    @property
    def variance(self) -> float:
        """The variance of the noise."""
        return self.squares / self.count

    @property
    def slopes(self) -> Array:
        """Each chosen column's coefficients, and zeros for the others."""
        return self.matrix[: self.chosen.size, self.chosen.size :] * self.chosen[:, None]

    @property
    def statistics(self) -> Array:
        """Each chosen column's chi-squared statistic."""
        variances = -self.matrix.diagonal()[: self.chosen.size][self.chosen]
        squares = np.square(self.slopes[self.chosen]).sum(axis=1)
        return squares / variances / self.variance

    def _gains(self, drops: Array) -> Array:
        return -self.count * np.log(np.maximum(1 - drops / self.squares, 1e-14))

    def climb(self, costs: Array, most: int) -> None:
        """Make the best move until none lowers the loss, with at ``most`` so many columns."""
        size, matrix = self.chosen.size, self.matrix
        for _ in range(_MOST_MOVES):
            inside, outside = self.chosen.nonzero()[0], (~self.chosen).nonzero()[0]
            slopes, diagonal = matrix[inside, size:], matrix.diagonal()
            along, variances = matrix[np.ix_(inside, outside)], -diagonal[inside]
            swaps = falls(matrix[outside, size:], diagonal[outside], along, slopes, variances)
            lost = np.append(np.square(slopes).sum(axis=1) / variances, 0.0)
            # The last row drops nothing, and the last column adds nothing.
            gains = self._gains(np.column_stack([swaps, -lost]))
            gains += np.append(costs[inside], 0.0)[:, None] - np.append(costs[outside], 0.0)
            gains[-1] *= inside.size < most
            # Rounding must not decide between equivalent columns.
            leaving, entering = divmod(
                int((gains >= gains.max() - 1e-4).argmax()), outside.size + 1
            )
            if gains.max() < 1e-2:
                return
            for k in (*inside[leaving : leaving + 1], *outside[entering : entering + 1]):
                self.flip(k)
