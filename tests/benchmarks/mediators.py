"""The cost and the accuracy of effects through many mediators.

    python tests/benchmarks/mediators.py [time] [memory] [errors] [name=value ...]

Each ``name=value`` is passed to ``effect``.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from timing import HEADER, medians, print_table, run_sections, share_row, timer, yes_no

from tramdag_sm import Colr, Lm, Multinom, Polr, TramDAG

CUTS = [-1.5, -0.5, 0.5, 1.5]
OPTIONS = {}


def simulate(kinds, count, n_rows, chain, covariate=True, seed=0, slope=0.8):
    """Return a DAG and its data. The mediators' classes take turns, in a chain or side by side."""
    random = np.random.default_rng(seed)
    x = random.normal(size=n_rows) * covariate
    data = {"x": x, "t": (0.5 * x + random.logistic(size=n_rows) > 0).astype(int)}
    nodes, parent, plus, values = [], "t", " + x" * covariate, {"t": data["t"]}
    for k in range(count):
        name, kind = f"m{k}", kinds[k % len(kinds)]
        mean = slope * values[parent] + 0.3 * x
        if kind in (Polr, Multinom):
            level = np.digitize(1.5 * mean + random.logistic(size=n_rows), CUTS)
            values[name] = level - 2
            data[name] = level if kind is Polr else pd.Categorical.from_codes(level, list("abcde"))
        else:
            noise = random.normal if kind is Lm else partial(random.logistic, scale=0.55)
            data[name] = values[name] = mean + 0.6 * noise(size=n_rows)
        nodes.append(kind(f"{name} ~ {parent}{plus}"))
        parent = name if chain else "t"
    last = [parent] if chain else list(values)
    data["y"] = sum(0.5 * values[k] for k in last) + 0.5 * x + random.normal(size=n_rows)
    return TramDAG([*nodes, Lm(f"y ~ {' + '.join(last)}{plus}")]), pd.DataFrame(data)


def label(kinds, count, n_rows, chain, covariate=True):
    names = " and ".join(kind.__name__ for kind in kinds)
    shape = "in a chain" if chain else "side by side"
    return f"{count} {names} {shape}, {n_rows:,} rows{'' if covariate else ', no covariate'}"


def time():
    """An effect's time, against that of the fit."""
    cases = [([Polr], 10, 100_000, chain, x) for chain in (False, True) for x in (True, False)]
    others = [Colr], [Lm], [Multinom], [Polr, Colr]
    cases += [(kinds, 10, 100_000, chain) for kinds in others for chain in (False, True)]
    rows = []
    for case in cases:
        dag, data = simulate(*case)
        fit = partial(dag.fit, data)
        effect = partial(fit().effect, "y", "t", **OPTIONS)
        ours, theirs = medians(timer(effect), timer(fit), repeats=3, budget=6.0)
        rows.append(share_row(label(*case), ours, "the fit", theirs, 25))
    print_table(rows, HEADER)


def memory():
    """The peak of what an effect allocates."""
    cases = [
        ([Polr], 10, 100_000, False),
        ([Polr], 25, 15_000, False),
        ([Polr], 100, 40_000, True),
        ([Colr], 100, 40_000, False),
        ([Multinom], 50, 40_000, False, False),
    ]
    rows = []
    for case in cases:
        dag, data = simulate(*case)
        fit = dag.fit(data)
        tracemalloc.start()
        fit.effect("y", "t", **OPTIONS)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        size = data.memory_usage().sum() / 1e6
        rows.append([label(*case), f"{size:.0f} MB", f"{peak:.0f} MB", yes_no(peak < 500)])
    print_table(rows, ["Mediators", "Data", "Peak beyond them", "Under 500 MB"])


def errors(n_sets=150):
    """Deep chains: the mean standard error, against the spread of the estimates."""
    rows = []
    for case in [([kind], 20, 2000, True) for kind in (Lm, Colr, Polr)]:
        found = []
        for seed in range(n_sets):
            dag, data = simulate(*case, seed=seed)
            effect = dag.fit(data).effect("y", "t", **OPTIONS)
            found.append([effect.estimate, effect.bse])
        estimates, bse = np.array(found).T
        ratio = bse.mean() / estimates.std(ddof=1)
        # The ratio's Monte Carlo error comes from its influence function.
        influence = bse / bse.mean() - (estimates - estimates.mean()) ** 2 / estimates.var() / 2
        error = ratio * influence.std() / np.sqrt(n_sets)
        cells = [f"{bse.mean():.3g}", f"{estimates.std(ddof=1):.3g}", f"{ratio:.2f} ± {error:.2f}"]
        rows.append([label(*case), *cells, yes_no(abs(ratio - 1) <= 0.2)])
    print_table(rows, ["Mediators", "Mean error", "Spread", "Ratio", "Within 20%"])


if __name__ == "__main__":
    OPTIONS.update(word.split("=", 1) for word in sys.argv[1:] if "=" in word)
    sys.argv = [word for word in sys.argv if "=" not in word]
    run_sections(__doc__, [time, memory, errors])
