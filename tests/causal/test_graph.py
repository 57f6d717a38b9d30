"""Adjustment sets and independencies against their definitions, and the graph before any data."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot

from tramdag_sm import Colr, Coxph, TramDAG

HIDDEN = "hidden"


def random_graph(rng):
    """Return the DAG, and its edges with the exogenous variables' hidden cause."""
    names = [f"v{k}" for k in rng.permutation(rng.integers(4, 9))]
    density = rng.uniform(0.2, 0.6)
    parents = {b: [a for a in names[:k] if rng.random() < density] for k, b in enumerate(names)}
    edges = {(a, b) for b in names for a in parents[b]}
    exogenous = [a for a in names if not parents[a] and reached(edges, {a}) != {a}]
    exogenous = [a for a in exogenous if rng.random() < 0.7]
    formulas = [f"{b} ~ {' + '.join(parents[b]) or 1}" for b in names if b not in exogenous]
    return TramDAG(formulas), names, edges | {(HIDDEN, a) for a in exogenous}


def reached(edges, start):
    more = start | {b for a, b in edges if a in start}
    return start if more == start else reached(edges, more)


def paths(edges, path, end):
    if path[-1] == end:
        yield path
        return
    for a, b in edges:
        if path[-1] in (a, b) and (step := a if b == path[-1] else b) not in path:
            yield from paths(edges, [*path, step], end)


def is_open(edges, path, held):
    for before, name, after in zip(path, path[1:], path[2:], strict=False):
        is_collider = {(before, name), (after, name)} <= edges
        if (not reached(edges, {name}) & held) if is_collider else name in held:
            return False
    return True


def sets_by_definition(edges, names, treatments, outcome, unobserved):
    """Try every subset on the adjustment criterion of Shpitser, VanderWeele and Robins."""
    every = (path for t in treatments for path in paths(edges, [t], outcome))
    proper = [path for path in every if not set(path[1:]) & treatments]
    causal = [path for path in proper if set(zip(path, path[1:], strict=False)) <= edges]
    forbidden = reached(edges, {name for path in causal for name in path[1:]})
    allowed = sorted(set(names) - forbidden - treatments - {outcome} - unobserved)
    others, found = [path for path in proper if path not in causal], []
    for held in (set(c) for k in range(len(allowed) + 1) for c in combinations(allowed, k)):
        is_new = not any(set(smaller) <= held for smaller in found)
        if is_new and not any(is_open(edges, path, held) for path in others):
            found.append(sorted(held))
    return found


def compare_adjustment_sets(seed):
    rng = np.random.default_rng(seed)
    dag, names, edges = random_graph(rng)
    # Mostly the outcome comes last, where there is more to find.
    outcome = names[-1] if rng.random() < 0.6 else str(rng.choice(names))
    rest = rng.permutation([name for name in names if name != outcome]).tolist()
    count = 1 + (rng.random() < 0.3)
    treatments, unobserved = rest[:count], rest[count : count + rng.integers(3)]
    expected = sets_by_definition(edges, names, set(treatments), outcome, set(unobserved))
    if expected:
        assert dag.adjustment_sets(treatments, outcome, unobserved=unobserved) == expected
    else:
        with pytest.raises(ValueError, match="No adjustment set"):
            dag.adjustment_sets(treatments, outcome, unobserved=unobserved)
    return len(expected)


def compare_independencies(seed):
    dag, names, edges = random_graph(np.random.default_rng(seed))
    table, exogenous = dag.implied_independencies(), {b for a, b in edges if a == HIDDEN}
    pairs = [{a, b} for a, b in combinations(names, 2) if (a, b) not in edges]
    listed = sorted(map(sorted, zip(table.variable, table.independent_of, strict=True)))
    assert listed == sorted(sorted(pair) for pair in pairs if not pair <= exogenous)
    for a, b, held in table.itertuples(index=False):
        between = list(paths(edges, [a], b))
        for size in range(len(held) + 1):
            for part in combinations(held, size):
                assert any(is_open(edges, path, set(part)) for path in between) == (
                    size < len(held)
                )
    return len(table)


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_adjustment_sets_meet_the_definition(seed):
    compare_adjustment_sets(seed)


@settings(max_examples=50)
@given(st.integers(0, 2**32))
def test_independencies_are_complete_true_and_minimal(seed):
    compare_independencies(seed)


def test_exogenous_variables_may_be_dependent_and_modelled_roots_are_not():
    assert TramDAG(["y ~ t + x"]).adjustment_sets("t", "y") == [["x"]]
    assert TramDAG(["y ~ t + x", "t ~ 1"]).adjustment_sets("t", "y") == [[]]
    assert TramDAG(["y ~ t + b", "t ~ a"]).adjustment_sets("t", "y") == [["a"], ["b"]]
    assert TramDAG(["y ~ t + x"]).implied_independencies().empty


def back_doors(count, length):
    """Separate chains from a root to t and y, each of which any of its variables blocks."""
    chains = [[f"c{j}_{k}" for k in range(length)] for j in range(count)]
    links = [f"{b} ~ {a}" for chain in chains for a, b in zip(["1", *chain], chain, strict=False)]
    firsts, lasts = (" + ".join(chain[k] for chain in chains) for k in (0, -1))
    return TramDAG([*links, f"t ~ {firsts}", f"y ~ t + {lasts}"])


def test_many_sets_are_listed_once_each_and_too_many_refused():
    sets = back_doors(4, 5).adjustment_sets("t", "y")
    assert len(set(map(tuple, sets))) == len(sets) == 5**4
    assert len(back_doors(2, 30).adjustment_sets("t", "y", max_sets=900)) == 900
    with pytest.raises(ValueError, match="more than 1,000"):
        back_doors(30, 2).adjustment_sets("t", "y")  # a billion of them


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("y", "t"), {}, "'t' is a cause of 'y'"),
        (("x", "u"), {}, "both are exogenous"),
        (("t", "y"), {"unobserved": "x"}, "without the unobserved 'x'"),
        ((["t", "s"], "y"), {}, "g-formula"),
        (("t", "t"), {}, "not the outcome"),
        (("T", "y"), {}, "Did you mean 't'"),
        (("t", "y"), {"unobserved": "t"}, "yet unobserved"),
    ],
)
def test_refusals_give_the_cause(arguments, options, message):
    dag = TramDAG(["t ~ x + u", "m ~ t", "s ~ m", "y ~ t + m + s + x"])
    with pytest.raises(ValueError, match=message):
        dag.adjustment_sets(*arguments, **options)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    numbers = ["x", "z", "y", "C", "max", "scale", "my dose", "a.b"]
    df = pd.DataFrame(rng.uniform(1, 3, (200, len(numbers))), columns=numbers)
    df["T"], df["seen"] = rng.integers(2, size=(2, 200))
    return df.assign(g=rng.choice(list("abc"), 200), start=rng.uniform(0, 0.5, 200))


@pytest.mark.parametrize(
    ("formula", "parents"),
    [
        ("y ~ np.log(x) + I(z * np.pi) + Q('my dose') + a.b", "x, z, my dose, a.b"),
        ("y ~ bs(x, knots=knots) + C(g, Treatment(reference))", "x, g"),
        ("y ~ C(g, Sum) + C(T) + C", "g, T, C"),
        ("y ~ C(g, levels=order) + np.log(C) + I(max * x)", "g, C, max, x"),
        ("y ~ np.maximum(x, C) + center(scale)", "x, C, scale"),
        ("y ~ cs(x, by=T) + ci(z)", "x, T, z"),
        ("y ~ cs(np.log(x), z, by='g', k=3)", "x, z, g"),
        ("y | g ~ x | z", "g, x, z"),
        ("y ~ I(x > cutoff) + I(x * z) + np.maximum(z, cutoff)", "x, z"),
        ("y ~ np.maximum(x, z)", "x, z"),
        ("y ~ np.where(g == reference, x, z)", "g, x, z"),
        ("y ~ x.clip(1.5, cutoff) + T.astype(float) + g.isin(order[:1])", "x, T, g"),
        ("y ~ g.map(codes) + x.apply(math.log) + z.map(twice)", "g, x, z"),
        ("y ~ x.map(lambda v: v**2) + I(z > knots[0])", "x, z"),
        ("y ~ pd.cut(x, edges) + np.digitize(z, knots)", "x, z"),
        ("y ~ twice(x) + I(z - z.mean()) + max.clip(2)", "x, z, max"),
        ("y ~ T + I(x * T)", "T, x"),
        ("y ~ I(T * 2)", "T"),
        ("Surv(start, y, seen == 1) ~ x:T", "x, T"),
        ("Interval(y, y + 1) ~ x", "x"),
        ("y ~ 1", ""),
    ],
)
def test_the_graph_before_data_is_the_fitted_one(frame, formula, parents):
    # Scripts keep constants, modules, and the arrays and scalars that share a column's name.
    scope = {"knots": np.array([1.8, 2.2]), "edges": [0, 2, 4], "cutoff": 2.0, "reference": "b"}
    scope |= {"order": list("cab"), "codes": {"a": 0, "b": 1, "c": 5}, "twice": lambda v: 2 * v}
    scope |= {"np": np, "pd": pd, "math": math, "x": frame.x, "z": frame.z.to_numpy(), "T": 3}
    dag = TramDAG([formula], eval_env=scope)
    expected = {(name, "y") for name in parents.split(", ") if name}
    assert set(dag.graph.edges) == set(dag.fit(frame).graph.edges) == expected


def test_a_censored_node_is_one_variable_and_an_offset_is_a_parent(frame, reload):
    dag = TramDAG([Coxph("Surv(start, y, seen) ~ T", offset="z"), "T ~ x", Colr("z ~ x")])
    for source in (dag, fit := dag.fit(frame), reload(fit)):
        assert source.adjustment_sets("T", "y") == [["x"], ["z"]]
        rows = source.implied_independencies().to_numpy().tolist()
        assert rows == [["z", "T", ["x"]], ["y", "x", ["T", "z"]]]


def test_a_column_taken_for_a_constant_is_reported_by_the_fit(frame):
    dag = TramDAG(["y ~ I(x * T)"], eval_env={"T": 3})
    assert dag.graph.exogenous == ["x"]
    with pytest.warns(UserWarning, match="mistook whether 'T'"):
        assert dag.fit(frame).graph.exogenous == ["x", "T"]


def test_the_drawing_marks_the_roles_and_keeps_names_as_text():
    dag = TramDAG(["t ~ Q('$a_$')", "m ~ t", "y ~ m + Q('$a_$')"])
    ax = dag.plot_dag("t", "y")
    ax.figure.canvas.draw()
    fills = {t.get_text(): t.get_bbox_patch().get_facecolor() for t in ax.texts if t.get_text()}
    legend = ax.get_legend()
    keys = zip(legend.get_texts(), legend.get_patches(), strict=True)
    roles = {patch.get_facecolor(): words.get_text() for words, patch in keys}
    marked = {name: roles.get(fill) for name, fill in fills.items()}
    assert marked == {"t": "treatment", "y": "outcome", r"\$a_\$": "adjusted for", "m": None}
    assert dag.plot_dag().get_legend() is None
    pyplot.close("all")
