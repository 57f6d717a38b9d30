"""The logistic posterior that the transport benchmark and its peer share. Needs only numpy."""

import numpy as np

PRIOR_VARIANCE = 100


def log_posterior(design, y):
    """Return the log joint density of the outcomes and a batch of coefficient vectors."""
    transposed, linear = design.T.copy(), design.T @ (y - 0.5)
    constant = -design.shape[1] / 2 * np.log(2 * np.pi * PRIOR_VARIANCE)

    def log_density(beta):
        # log(1 + exp(eta)) = eta / 2 + |eta| / 2 + log(1 + exp(-|eta|)), computed in place
        work = beta @ transposed
        np.abs(work, out=work)
        values = beta @ linear - work.sum(axis=1) / 2
        np.log1p(np.exp(np.negative(work, out=work), out=work), out=work)
        return values - work.sum(axis=1) - (beta**2).sum(axis=1) / (2 * PRIOR_VARIANCE) + constant

    return log_density


def laplace(design, y):
    """Return the mode and the inverse Hessian there."""
    mode = np.zeros(design.shape[1])
    for _ in range(30):
        p = 1 / (1 + np.exp(-design @ mode))
        hessian = (design.T * (p * (1 - p))) @ design + np.eye(len(mode)) / PRIOR_VARIANCE
        mode += np.linalg.solve(hessian, design.T @ (y - p) - mode / PRIOR_VARIANCE)
    return mode, np.linalg.inv(hessian)
