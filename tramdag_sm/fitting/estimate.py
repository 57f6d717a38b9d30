"""From a problem to a fit."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.errors import ConvergenceWarning, SeparationWarning, check_choice, listing, warn
from tramdag_sm.estimation.newton import TOLERANCE, Optimum, maximize
from tramdag_sm.fitting import identification
from tramdag_sm.fitting.fit import NodeFit
from tramdag_sm.fitting.problem import Problem
from tramdag_sm.fitting.specification import check_keywords


@dataclass(frozen=True)
class SolverOptions:
    """The options of ``fit`` that concern the solver."""

    method: str = "newton"
    start_params: Any = None
    maxiter: int = 200
    tol: float = TOLERANCE

    @classmethod
    def read(cls, method: str, start_params: Any, options: Mapping[str, Any]) -> "SolverOptions":
        """Check the keywords of ``fit``. statsmodels' ``disp`` is taken; nothing is printed."""
        check_choice("method", method, ("newton",))
        check_keywords("fit", options, ("maxiter", "tol", "disp"))
        return cls(method, start_params, **{k: v for k, v in options.items() if k != "disp"})


def public_vector(names: list[str], params: Any, what: str) -> Array:
    """Return reported parameters as an array; a Series is matched by name."""
    if hasattr(params, "reindex") and set(params.index) == set(names):
        params = params.reindex(names)
    vector = np.asarray(params, dtype=float)
    if vector.shape != (len(names),):
        raise ValueError(
            f"`{what}` must hold the model's {len(names)} parameters "
            f"({listing(names)}), but has shape {vector.shape}."
        )
    return vector


def _start(problem: Problem, options: SolverOptions, penalty: Array | None) -> Array:
    structure, layout = problem.structure, problem.structure.family.layout
    if options.start_params is not None:
        public = public_vector(structure.param_names, options.start_params, "start_params")
        return structure.coordinates.to_internal(public)
    start = problem.start()
    if not layout.n_scale:
        return start
    # Scale terms make the problem non-convex, so start from the convex fit without them.
    scale = np.arange(layout.n_shift, layout.n_outer)
    evaluate = problem.likelihood.evaluate
    return maximize(
        evaluate, problem.geometry, start, penalty, scale, tol=1e-2, polish=False
    ).params


def estimate(problem: Problem, options: SolverOptions | None = None) -> NodeFit:
    """Maximise the likelihood. The covariance is the model-based one."""
    options, began = options or SolverOptions(), time.perf_counter()
    inflation, own_squares = identification.check_design(problem)
    optimum = maximize(
        problem.likelihood.evaluate,
        problem.geometry,
        _start(problem, options, None),
        maxiter=options.maxiter,
        tol=options.tol,
    )
    identification.refuse_perfect_fit(problem, optimum)
    inverse = problem.geometry.inverse(optimum.sums, optimum.params)
    separated = identification.separated(optimum, inverse, own_squares) & optimum.converged
    family = problem.structure.family
    shared_anchors = len(family.transformation.baselines) * (family.transformation.n_curves - 1)
    return NodeFit(
        problem.structure,
        optimum.params,
        optimum.sums.loglik,
        inverse,
        inverse,
        problem.sample.counts,
        _report(optimum, options.method, time.perf_counter() - began),
        df=family.n_params - shared_anchors,
        df_model=family.layout.n_outer,
        separated=separated.nonzero()[0].tolist(),
        collinear=(inflation > identification.NEARLY_COLLINEAR).nonzero()[0].tolist(),
        problem=problem,
    )


def _report(optimum: Optimum, method: str, seconds: float) -> dict[str, Any]:
    return {
        "method": method,
        "converged": optimum.converged,
        "stop_reason": optimum.stop_reason,
        "iterations": optimum.iterations,
        "grad_norm": optimum.step.gradient_norm,
        "decrement": optimum.step.decrement,
        "seconds": seconds,
    }


def warn_about(fit: NodeFit) -> None:
    """Warn if a fit did not converge, or has infinite coefficients."""
    name = fit.structure.outcome.name
    if not fit.report["converged"]:
        warn(
            f"The fit of {name!r} did not converge ({fit.report['stop_reason']}); about "
            f"{fit.report['decrement'] / 2:.2g} of log-likelihood is left to gain.",
            ConvergenceWarning,
        )
    if fit.separated:
        names = [fit.structure.param_names[k] for k in fit.separated]
        warn(
            f"Quasi-separation in {name!r}: the estimate of {listing(names)} is infinite. The "
            "other coefficients and the predictions take their limiting values. `fit_bayes` gives "
            "finite estimates with intervals.",
            SeparationWarning,
        )
