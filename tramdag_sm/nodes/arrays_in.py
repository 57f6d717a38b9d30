"""The ``(endog, exog)`` way to state a model, turned into a frame and a formula."""

from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.fitting.sample import per_row
from tramdag_sm.formula.syntax import Formula


def frame_and_formula(endog: Any, exog: Any) -> tuple[pd.DataFrame, Formula]:
    """Join the outcome and the covariates; pandas objects are matched by index."""
    if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
        endog = endog.iloc[:, 0]
    if np.ndim(endog) == 2 and np.shape(endog)[1] == 1:
        endog = np.ravel(endog)
    if np.ndim(endog) != 1:
        raise ValueError(
            "The outcome must be one column. For censoring, use a formula with Surv()."
        )
    name = "y" if getattr(endog, "name", None) is None else str(endog.name)
    own_index = endog.index if isinstance(endog, pd.Series) else None
    if isinstance(exog, pd.Series):
        frame = exog.to_frame("x1" if exog.name is None else str(exog.name))
    elif isinstance(exog, pd.DataFrame):
        frame = exog.rename(columns=str)
    else:
        matrix = np.empty((len(endog), 0)) if exog is None else np.asarray(exog)
        if len(matrix) != len(endog):
            raise ValueError(f"`endog` has {len(endog)} rows, and `exog` has {len(matrix)}.")
        frame = pd.DataFrame(matrix, own_index, copy=True)
        frame.columns = [f"x{k + 1}" for k in range(frame.shape[1])]
    covariates = list(frame.columns)
    if name in covariates:
        raise ValueError(f"{name!r} is both the outcome and a covariate.")
    frame[name] = per_row(frame, endog, "endog").array
    text = f"{name} ~ {' + '.join(covariates) or '1'}"
    return frame, Formula(text, "plain", (name,), tuple((column,) for column in covariates))
