"""From a problem to a fit."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.errors import check_choice, check_keywords, listing
from tramdag_sm.fit import identification
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.penalties import WEAK_PRIOR, penalties_of, undersmoothed
from tramdag_sm.fit.pilot import pilot_start
from tramdag_sm.fit.problem import Problem
from tramdag_sm.node.newdata import needed_columns
from tramdag_sm.optimize.adam import MAX_ADAM_PARAMS, AdamOptions, Trainer
from tramdag_sm.optimize.newton import TOLERANCE, Optimum, maximize
from tramdag_sm.optimize.penalties import Penalties
from tramdag_sm.optimize.regularizer import Regularizer, Solver, with_prior
from tramdag_sm.optimize.smoothing import PenalizedSolver
from tramdag_sm.optimize.sums import VALUE
from tramdag_sm.rows.blanks import Blanks
from tramdag_sm.rows.dependence import Dependence, multiply_out
from tramdag_sm.rows.sample import OFFSET, Selection, select_rows
from tramdag_sm.rows.table import as_frame


@dataclass(frozen=True)
class SolverOptions:
    """The options of ``fit`` that concern the solver."""

    method: str = "newton"
    start_params: Any = None
    maxiter: int = 200
    tol: float = TOLERANCE
    adam: AdamOptions = AdamOptions()

    @classmethod
    def read(cls, method: str, start_params: Any, options: Mapping[str, Any]) -> "SolverOptions":
        """Check the keywords of ``fit``. statsmodels' ``disp`` is taken; nothing is printed."""
        check_choice("method", method, ("newton", "adam"))
        if not options:
            return cls(method, start_params)
        adam_names = [field.name for field in fields(AdamOptions)]
        adam = {name: options[name] for name in adam_names if name in options}
        if adam and method != "adam":
            raise TypeError(f"{listing(adam)} can only be given with method='adam'.")
        known = ["maxiter"] if method == "newton" else adam_names
        known += ["tol", "disp", "missing", "imputations", "blank_cause"]  # some were read before
        check_keywords(f"fit(method={method!r})", options, known)
        shared = {name: options[name] for name in ("maxiter", "tol") if name in options}
        return cls(method, start_params, adam=AdamOptions(**adam), **shared)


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


def _start(problem: Problem, options: SolverOptions) -> Array:
    if options.start_params is None:
        return problem.start()
    structure = problem.structure
    public = public_vector(structure.param_names, options.start_params, "start_params")
    public = public.copy()
    public[list(structure.fixed)] = list(structure.fixed.values())
    return structure.restriction.imposed(structure.coordinates.to_internal(public))


def _newton(problem: Problem, solver: Solver, options: SolverOptions, start: Array) -> Optimum:
    if options.start_params is None:
        rows, geometry = problem.likelihood, problem.geometry
        if (pilot := problem.subsample()) is None:
            start = problem.improve(start, solver.prior)
        else:
            start, solver.surrogate = pilot_start(rows, pilot, geometry, solver.prior, start)
        if (scale := geometry.scale).size:  # it makes the problem non-convex, so first hold it
            start = maximize(solver.evaluate, geometry, start, scale, tol=1e-2, polish=False).params
    return solver.maximize(start, options.maxiter, options.tol)


def _penalized_newton(
    problem: Problem,
    priors: Solver,
    options: SolverOptions,
    penalties: Penalties,
    dependence: Dependence,
) -> tuple[Optimum, Penalties]:
    """Fit from a cold start, so that the weights, and so the optimum, depend on the rows alone."""
    predictors, across = problem.structure.predictors, problem.structure.equation_contrasts
    centred = np.kron(across.T @ across, problem.centred_gram(np.arange(predictors.layout.n_shift)))

    def variability(params: Array) -> Array:
        return multiply_out(problem.score_variance(params, dependence, 1.0))

    robust = None if dependence.cov_type == "nonrobust" else variability

    def solver(exact: bool = False) -> PenalizedSolver:
        # The prior's expected curvature keeps the choice of weights steady.
        evaluate = with_prior(priors.sums, priors.prior, exact)
        return PenalizedSolver(evaluate, problem.geometry, centred, robust)

    first, params = solver(), problem.start()
    if (scale := problem.geometry.scale).size:
        params = first.approach(penalties, params, scale)[0]
    if predictors.changes_baseline:  # changes of shape are relative to a pilot's h
        params = first.approach(penalties, params)[0]
        if priors.prior is not None:  # the rough optimum then depends on the design's coding
            params = solver(True).maximize(penalties, params, maxiter=30, tol=1e-6).params
        penalties = penalties_of(problem, params) or penalties
    penalties, params = first.choose_weights(penalties, params)
    rounds = 3 if predictors.layout.n_scale else 1  # of choosing the prior and the weights in turn
    for _ in range(0 if priors.prior is None else rounds):
        params = solver(True).maximize(penalties, params, maxiter=30, tol=1e-6).params
        priors.choose(params, penalties)
        penalties, params = solver().choose_weights(penalties, params)
    last = first if priors.prior is None else solver(True)
    optimum = last.maximize(penalties, params, maxiter=options.maxiter, tol=options.tol)
    if problem.specification.ridge == WEAK_PRIOR and penalties.automatic.any():
        sums = optimum.sums.penalized(penalties.matrix, optimum.params)
        penalties = undersmoothed(penalties, problem.geometry.inverse(sums, optimum.params))
        optimum = last.maximize(penalties, optimum.params, maxiter=options.maxiter, tol=options.tol)
    return replace(optimum, sums=priors.sums(optimum.params)), penalties


def _validation_loss(problem: Problem, data: Any) -> Callable[[Array], float]:
    """Return the mean loss on ``data``, which is weighted if it has the weights' columns."""
    frame, structure, fitted = as_frame(data), problem.structure, problem.sample.selection.weights
    if structure.predictors.offset == OFFSET:
        raise ValueError("With `validation_data`, give the offset as a column's name.")
    weights = {k: name for k, name in fitted.items() if isinstance(name, str) and name in frame}
    selection = Selection.weighted(weights, blanks=Blanks.of(structure.readers()))
    sample = select_rows(frame, needed_columns(structure, with_outcome=True), selection)
    likelihood = structure.new_likelihood(sample.table).take(slice(None), sample.weights)
    return lambda params: -likelihood.evaluate(params, VALUE).loglik / sample.counts.nobs


def _adam(
    problem: Problem, options: SolverOptions, start: Array, regularizer: Regularizer
) -> tuple[Optimum, dict[str, Array]]:
    name, data = problem.structure.outcome.name, options.adam.validation_data
    if start.size > MAX_ADAM_PARAMS:
        raise ValueError(
            f"The model of {name!r} has {start.size:,} parameters, and Adam's limit is "
            f"{MAX_ADAM_PARAMS:,}. Use method='newton'."
        )
    total = problem.counts.nobs
    trainer = Trainer(problem.likelihood, problem.geometry, regularizer, total, options.adam)
    validate = None if data is None else _validation_loss(problem, data)
    return trainer.run(start, options.tol, validate, name)


def estimate(
    problem: Problem, options: SolverOptions | None = None, dependence: Dependence | None = None
) -> NodeFit:
    """Maximise the likelihood, less any penalties. The covariance is the model-based one.

    The rows' ``dependence`` bears only on how smooth the smooth terms are.
    """
    options, began = options or SolverOptions(), time.perf_counter()
    structure, start = problem.structure, _start(problem, options)
    penalties, penalized, history, n_outer = None, None, None, structure.n_outer
    if structure.predictors.smooths or problem.specification.ridge is not None:
        penalties = penalties_of(problem, problem.start())
        penalized = None if penalties is None else penalties.matrix.diagonal()[:n_outer] > 0
    inflation, residual_squares = identification.check_design(problem, penalized)
    n_shift = len(structure.estimated(range(structure.predictors.layout.n_shift)))
    n_random = n_outer - len(structure.coefficients)
    n_shift -= n_random + (
        0 if penalized is None else penalized[: structure.predictors.layout.n_shift].sum()
    )
    solver = problem.solver(n_shift)
    if penalties is not None:
        dependence = dependence or Dependence()
        optimum, penalties = _penalized_newton(problem, solver, options, penalties, dependence)
    elif options.method == "newton" or solver.prior is not None:
        optimum = _newton(problem, solver, options, start)
    regularizer = Regularizer(penalties, solver.prior)
    if options.method == "adam":
        optimum, history = _adam(problem, options, start, regularizer)
    if options.start_params is None and (again := problem.restarted(optimum, regularizer)):
        return estimate(again, options, dependence)
    optimum = problem.settled(optimum)
    if penalized is None or not penalized.all():
        problem.refuse_perfect_fit(optimum)
    sums = optimum.sums.penalized(None if penalties is None else penalties.matrix, optimum.params)
    sums = Regularizer(None, solver.prior).added_to(sums, optimum.params, exact=False)
    inverse = problem.geometry.inverse(sums, optimum.params)
    separated = identification.separated(optimum, inverse, residual_squares) & optimum.converged
    df: float = structure.n_free
    df_model: float = len(structure.estimated(structure.coefficients))
    if penalties is not None and penalized is not None:
        separated &= ~penalized
        taken = float(np.trace(penalties.shrinkage(inverse)))
        n_shaping = len(penalties.contrasts) - int(penalized.sum())
        df, df_model = df - taken, max(df_model + n_shaping - taken, 0.0)
    df, df_model = df + structure.predictors.hidden_df, df_model + structure.predictors.hidden_df
    if solver.prior is not None:
        df -= solver.prior.shrinkage(inverse, optimum.params)
    infinite = separated.nonzero()[0]
    report = {
        "method": options.method,
        "converged": optimum.converged,
        "stop_reason": optimum.stop_reason,
        "iterations": optimum.iterations,
        "grad_norm": optimum.step.gradient_norm,
        "decrement": optimum.step.decrement,
    }
    return structure.kind.fit_class(
        structure,
        problem.likelihood.completed(optimum.params),
        optimum.sums.loglik,
        inverse,
        inverse,
        problem.counts,
        report | {"seconds": time.perf_counter() - began},
        df=df,
        df_model=df_model,
        separated=[*infinite.tolist(), *problem.diverging_with(infinite, inverse)],
        collinear=(inflation > identification.NEARLY_COLLINEAR).nonzero()[0].tolist(),
        penalties=penalties,
        prior=solver.prior,
        history=history,
        problem=problem,
    )
