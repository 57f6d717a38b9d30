"""Time tramdag 1.0 on one task, and print the result as JSON.

The ``*-published`` tasks take their networks and training settings from the authors' replication
of their paper (``experiments/triangle.yaml`` and ``experiments/carefl.yaml`` in
tensorchiefs/tramdag). The ``*-stopped`` tasks are the cheaper route that the package offers: its
default networks and learning rate, with early stopping for each node.
"""

import argparse
import json
from functools import partial
from statistics import median
from time import perf_counter

import pandas as pd
import torch
from tramdag import CI, CS, LS, SI, CausalFlowDAG, ContinuousNode, OrdinalNode
from tramdag.callbacks import PerNodeEarlyStopping, per_node_adam

STROKE_LEVELS = {"mRS_pre": 6, "T": 2, "mRS_3m": 7}


def complete_dag(columns):
    """Make each column a linear-shift parent of all later ones."""
    spec = {}
    for name in columns:
        shifts = [LS(parent) for parent in spec] or None
        levels = STROKE_LEVELS.get(name)
        spec[name] = OrdinalNode(levels, shifts) if levels else ContinuousNode(shifts)
    return CausalFlowDAG(spec, seed=0)


def classical(train, steps=5000):
    start = perf_counter()
    report = complete_dag(train.columns).fit_classical(train, max_iter=steps)
    return {"seconds": perf_counter() - start, "converged": bool(report["converged"])}


def sample(train, steps=100):
    flow = complete_dag(train.columns)
    flow.fit_classical(train, max_iter=steps)  # a draw costs the same short of the optimum
    seconds = []
    for _ in range(3):
        start = perf_counter()
        flow.sample(100_000, do={"x2": 0.0}, seed=0)
        seconds.append(perf_counter() - start)
    return {"seconds": median(seconds)}


def triangle_spec(**network):
    return {
        "x1": ContinuousNode(),
        "x2": ContinuousNode(LS("x1")),
        "x3": ContinuousNode(LS("x1") + CS("x2", **network)),
    }


def triangle_published(train, steps=300):
    spec = triangle_spec(units=(25, 25), activation="sigmoid")
    flow = CausalFlowDAG(spec, seed=7, init="normal")
    # The replication has 40,000 rows. Fewer rows get more epochs, for as many gradient steps.
    epochs = steps * max(1, 40_000 // len(train))
    return flow.fit(train, epochs=epochs, learning_rate=0.004, batch_size=256, seed=0)


def carefl_published(train, steps=7000):
    basis = {"n_coeffs": 31, "range_q": 0.0}
    network = {"units": (10, 100), "activation": "tanh", "input_transform": "minmax"}
    spec = {name: ContinuousNode(SI(**basis)) for name in ("x1", "x2")}
    spec |= {name: ContinuousNode(CI("x1", "x2", **basis, **network)) for name in ("x3", "x4")}
    flow = CausalFlowDAG(spec, seed=7, init="glorot")
    adam = torch.optim.Adam(flow.parameters(), lr=0.001)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
        adam, factor=0.1, patience=49, threshold=0, min_lr=1e-7
    )
    return flow.fit(
        train,
        epochs=steps,
        batch_size=len(train),
        seed=0,
        optimizer=adam,
        # The replication validates on its training rows, so the training loss serves.
        callbacks=lambda flow, *_: plateau.step(sum(flow.history["train"][-1].values())),
    )


def carefl_spec():
    roots = {name: ContinuousNode() for name in ("x1", "x2")}
    return roots | {name: ContinuousNode(CS("x1") + CS("x2")) for name in ("x3", "x4")}


def stopped_early(make_spec, train, steps=2000):
    flow = CausalFlowDAG(make_spec(), seed=0)
    return flow.fit(
        train,
        epochs=steps,
        validation_split=0.1,
        marginal_init=True,
        seed=0,
        optimizer=per_node_adam(flow),
        callbacks=PerNodeEarlyStopping(patience=30, min_delta=1e-4),
    )


def scored(fit, train, held_out, **limit):
    start = perf_counter()
    flow = fit(train, **limit)
    seconds = perf_counter() - start
    with torch.no_grad():
        scores = {name: float(flow.log_prob(held_out, nodes=[name]).mean()) for name in train}
    return {"seconds": seconds, "log_scores": scores}


TASKS = {
    "classical": classical,
    "sample": sample,
    "triangle-published": partial(scored, triangle_published),
    "triangle-stopped": partial(scored, partial(stopped_early, triangle_spec)),
    "carefl-published": partial(scored, carefl_published),
    "carefl-stopped": partial(scored, partial(stopped_early, carefl_spec)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="cap on iterations or epochs")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("csv", nargs="+", help="training rows, then any held-out rows")
    args = parser.parse_args()
    frames = [pd.read_csv(path) for path in args.csv]
    # torch imports much of itself at an optimiser's first step.
    complete_dag(frames[0].columns).fit(frames[0], epochs=1)
    limit = {"steps": args.steps} if args.steps else {}
    print(json.dumps(TASKS[args.task](*frames, **limit)))
