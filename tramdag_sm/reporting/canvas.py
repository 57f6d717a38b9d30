"""Axes, and labels in which the user's names stay text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.node.structure import Structure

#: A matplotlib ``Axes``.
Axes = Any
_MAX_TICKS = 20
_MAX_TICK_CHARACTERS = 55  # that fit side by side under an axis


def pyplot() -> Any:
    """Import ``matplotlib.pyplot``, or say how to install it."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install 'tramdag_sm[plot]'.") from error
    return pyplot


def axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    """Return ``ax``, or the axes of a new figure."""
    return pyplot().subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def panels(ax: Sequence[Axes] | None, count: int) -> Array:
    """Return ``count`` axes: those given, or a new figure's."""
    if ax is not None:
        if np.size(given := np.ravel(np.array(ax, dtype=object))) < count:
            raise ValueError(f"`ax` must hold {count} axes, one for each node.")
        return given[:count]
    columns = min(count, 3)
    rows = -(-count // columns)
    size = (3.4 * columns, 2.8 * rows)
    grid = pyplot().subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)[1]
    for spare in grid.ravel()[count:]:
        spare.remove()
    return grid.ravel()[:count]


def unquoted(term: str) -> str:
    """Write ``Q('my name')`` in a term as the name itself."""
    return re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"\2", term)


def text(value: Any) -> str:
    """Word a name or a value so that matplotlib neither typesets nor hides it."""
    is_short = isinstance(value, float) and abs(value) < 1e3
    words = f"{value:.4g}" if is_short else unquoted(str(value))
    return " " * words.startswith("_") + words.replace("$", r"\$")


def settings(values: dict[Any, Any]) -> str:
    """Word some variables' values."""
    return ", ".join(f"{text(name)} = {text(value)}" for name, value in values.items())


def label_outcome(ax: Axes, structure: Structure) -> None:
    """Label the horizontal axis, on which the outcome's numbers lie."""
    ax.set_xlabel(text(structure.outcome.name))
    atoms = structure.atoms
    if structure.is_discrete and (atoms.size <= _MAX_TICKS or not structure.outcome.is_quantity):
        shown = slice(None, None, -(-atoms.size // _MAX_TICKS))
        labels = [text(level) for level in structure.levels[shown]]
        is_crowded = len(labels) * max(map(len, labels)) > _MAX_TICK_CHARACTERS
        ax.set_xticks(
            atoms[shown], labels, **({"rotation": 30, "ha": "right"} if is_crowded else {})
        )


def band(ax: Axes, x: Any, estimate: Any, ends: Any, name: Any = None, steps: bool = False) -> Any:
    """Draw a curve, with a band between the ``ends`` unless they are None. Returns its colour."""
    style = "steps-post" if steps else "default"
    colour = ax.plot(x, estimate, label=name, drawstyle=style)[0].get_color()
    if ends is not None:
        step = "post" if steps else None
        ax.fill_between(x, *ends, color=colour, alpha=0.2, linewidth=0, step=step)
    return colour


def whiskers(ax: Axes, x: Any, estimate: Any, ends: Any, **style: Any) -> None:
    """Draw points, with intervals between the ``ends`` unless they are None."""
    colour = ax.plot(x, estimate, "o", **style)[0].get_color()
    if ends is not None:
        ax.vlines(x, *ends, color=colour)


def dodge(positions: Array, k: int, count: int) -> Array:
    """Move the ``k``-th of ``count`` series aside, so that their points do not overlap."""
    gap = np.diff(positions).min() if positions.size > 1 else 1.0
    return positions + (k - (count - 1) / 2) * gap * min(0.15, 0.7 / count)
