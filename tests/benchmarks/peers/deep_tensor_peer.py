"""Build deep-tensor-py's DIRT for a logistic posterior, and run its independence sampler.

Usage: python deep_tensor_peer.py problem.npz result.npz seed. The settings are those of its
German credit example: one layer, 30 linear elements on [-5, 5], whitened by the Laplace fit.
"""

import sys
import time
from pathlib import Path

import deep_tensor as dt
import numpy as np
import torch

sys.path.append(str(Path(__file__).parents[1]))
from logistic import log_posterior  # noqa: E402


def main(problem_path, result_path, seed):
    torch.set_num_threads(1)
    torch.manual_seed(int(seed))
    problem = np.load(problem_path)
    log_density = log_posterior(problem["design"], problem["y"])
    mode, cov, steps = (
        torch.tensor(problem["mode"]),
        torch.tensor(problem["cov"]),
        int(problem["steps"]),
    )

    def potential(points):  # the same code, in the same batches, as tramdag_sm gets
        values = np.concatenate([log_density(batch.numpy()) for batch in points.split(256)])
        return torch.from_numpy(top - values)

    top = log_density(problem["mode"][None])[0]
    start = time.perf_counter()
    reference = dt.GaussianReference(dt.BoundedDomain(torch.tensor([-5.0, 5.0])))
    options = dt.TTOptions(max_als=2, init_rank=3, kick_rank=2, verbose=0)
    train = dt.FTT(dt.ApproxBases(dt.Lagrange1(num_elems=30), len(mode)), dt.TT(options))
    dirt = dt.DIRT(
        dt.TargetFunc(potential),
        dt.GaussianMapping(mode, cov, reference),
        train,
        dt.SingleLayer(),
        dt.DIRTOptions(verbose=0),
    )
    points, proposal_potential = dirt.eval_irt(reference.random(n=steps, d=len(mode)))
    target_potential = potential(points)
    chain = dt.run_independence_sampler(points, proposal_potential, target_potential)
    np.savez(
        result_path,
        seconds=time.perf_counter() - start,
        draws=chain.xs.numpy(),
        acceptance=float(chain.acceptance_rate),
        log_weights=(proposal_potential - target_potential).numpy(),
        evaluations=dirt.num_eval,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
