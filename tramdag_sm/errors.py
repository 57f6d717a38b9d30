"""Named errors and warnings."""

import difflib
import inspect
import operator
import os
import re
import threading
import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PerfectSeparationError

__all__ = ["ConvergenceWarning"]  # re-exported from statsmodels

_PACKAGE = str(Path(__file__).parent) + os.sep
_held = threading.local()

#: A warning's message and category.
Held = tuple[str, type[Warning]]


class SeparationError(PerfectSeparationError, ValueError):
    """The parents predict the outcome without error, so no estimate exists."""


class UnreliableDrawsError(RuntimeError):
    """The chain has too few effective draws to be summarised."""


class ModelNeeded(ValueError):
    """The rows cannot answer a query without the model's form. The message says why."""


class KeywordError(TypeError):
    """Something was ``called`` with the keyword ``name``, which is not among those ``known``."""

    def __init__(self, called: str, name: str, known: Iterable[str]) -> None:
        self.name, self.known = name, list(dict.fromkeys(known))
        super().__init__(called, name, self.known)

    def __str__(self) -> str:
        fact = f"{self.args[0]} got an unexpected keyword argument {self.name!r}."
        if self.name == "weights" and {"freq_weights", "cov_type"}.intersection(self.known):
            return (
                f"{fact} That name is ambiguous. Give the model `freq_weights` for counts of "
                "identical rows, or `sample_weights` for survey or inverse-probability weights."
            )
        takes = ", ".join(self.known) or "no keyword"
        return f"{fact}{_suggestion(self.name, self.known)} It takes {takes}."


class SeparationWarning(UserWarning):
    """Some coefficients are infinite; the others take their limiting values."""


class ExtrapolationWarning(UserWarning):
    """An answer rests on the model's form, well outside the fitted data."""


class OverlapWarning(UserWarning):
    """Part of the population has no rows like it under some value of the treatment."""


class MissingDataWarning(UserWarning):
    """Many rows were dropped for missing values, and they differ from the rest."""


class FewClustersWarning(UserWarning):
    """There are too few clusters to trust cluster-robust errors."""


class CounterfactualWarning(UserWarning):
    """A counterfactual is one random draw from many values that the data allow."""


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's own line."""
    if (held := getattr(_held, "warnings", None)) is not None:
        held.append((message, category))
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def collecting_warnings(function: Callable[..., Any], *args: Any) -> tuple[Any, list[Held]]:
    """Call ``function``, and return the warnings that it would give beside its result."""
    outer, _held.warnings = getattr(_held, "warnings", None), []
    try:
        return function(*args), _held.warnings
    finally:
        _held.warnings = outer


def warn_once_each(held: Iterable[Held]) -> None:
    """Give the first of any warnings that differ only in their numbers."""
    first: dict[Held, Held] = {}
    for message, category in held:
        first.setdefault((re.sub(r"[\d.,]+", "", message)[:60], category), (message, category))
    for warning in first.values():
        warn(*warning)


def plain(value: object) -> str:
    """Write a level or a setting as a reader would: the float 1.0 is 1."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def literal(value: object) -> str:
    """As `plain`, but with text between quotes."""
    value = value.item() if isinstance(value, np.str_) else value
    return repr(value) if isinstance(value, str) else plain(value)


def in_words(items: Iterable[object]) -> str:
    """Join items as a sentence does: "a, b and c"."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quote the first few items for a message."""
    quoted = [text if len(text) < 70 else text[:66] + "..." for text in map(repr, items)]
    return ", ".join(quoted[:most]) + (", ..." if len(quoted) > most else "")


def _suggestion(name: object, choices: Iterable[object]) -> str:
    folded, typed = {str(choice).strip().lower(): choice for choice in choices}, str(name).lower()
    nearest = difflib.get_close_matches(typed, folded, n=1)
    nearest = nearest or [choice for choice in folded if typed in choice.split("_")]
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """Word the message for an unknown name, suggesting the nearest known one."""
    choices = list(known)
    return (
        f"Unknown {kind} {name!r}.{_suggestion(name, choices)} Known: {listing(choices) or 'none'}."
    )


def check_choice(kind: str, name: object, known: Iterable[object]) -> None:
    """Raise ``ValueError`` unless ``name`` is one of ``known``."""
    choices = list(known)
    if name not in choices:
        raise ValueError(unknown(kind, name, choices))


def check_count(name: str, count: Any, least: int = 1) -> int:
    """Return ``count`` as an integer of at least ``least``; ``1e5`` will do."""
    whole = int(count) if isinstance(count, float) and count.is_integer() else count
    if not hasattr(whole, "__index__") or operator.index(whole) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {count!r}.")
    return operator.index(whole)


def check_keywords(owner: str, given: Collection[str], known: Collection[str]) -> None:
    """Refuse a keyword that ``owner`` does not take. A public method puts in its own name."""
    for name in given:
        if name not in known:
            raise KeywordError(owner, name, known)


def unordered_error(what: str, name: str, remedy: str) -> ValueError:
    """Word the refusal of something that needs the levels of ``name`` to have an order."""
    return ValueError(f"{what} needs an order, and the levels of {name!r} have none. {remedy}")


def first_sentence(error: Exception) -> str:
    """Return an error's cause, without its full stop or the advice that follows."""
    return str(error).split(". ")[0].rstrip(".")
