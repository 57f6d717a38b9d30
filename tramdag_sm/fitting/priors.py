"""Choosing the prior of a problem."""

from tramdag_sm.fitting.problem import Problem


def empty_loglik(problem: Problem) -> float:
    """Fit the model without coefficients under a prior of its own."""
    raise NotImplementedError
