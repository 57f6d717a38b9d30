import json
import zipfile

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy import special

from tramdag_sm import Colr, Lm, Polr, TramDAG, load
from tramdag_sm.saving.archive import FileFormatError, NamespaceError, pack, unpack

SENTINELS = {"x": 0.123456789, "y": 51.23456789, "u": 4.56789123, "shift": 0.2345678912}


def holds(path, number):
    content = path.read_bytes()
    return np.float64(number).tobytes() in content or repr(number).encode() in content


@pytest.fixture
def planted(rows):
    data = rows.assign(shift=rows.u / 9, ward="ward" + rows.site.astype(str), secret=777.125)
    for name, value in SENTINELS.items():
        data.loc[data.index[5], name] = value
    return data


def test_a_file_holds_nothing_per_row(planted, path):
    table = planted.x.to_numpy()  # noqa: F841
    formula = "y ~ bs(x, df=4) + np.maximum(x, np.median(table)):t"
    options = {"cov_type": "cluster", "cov_kwds": {"groups": planted.ward}}
    node = Lm(formula, planted, sample_weights=planted.u, offset=planted["shift"])
    dag = TramDAG(["t ~ x", Lm(formula, offset="shift")])
    for results in (
        node.fit(**options),
        dag.fit(planted, sample_weights=planted.u, **options),
        dag.fit_bayes(planted, "laplace", draws=500, rng=0),
    ):
        results.save(path)
        assert not any(holds(path, value) for value in SENTINELS.values())
        assert b"patient" not in path.read_bytes() and b"ward" not in path.read_bytes()
        assert all(len(planted) not in a.shape for a in unpack(path.read_bytes(), "")[1])
        results.save(path, remove_data=False)
        assert holds(path, SENTINELS["x"]) and b"patient" in path.read_bytes()
        assert not holds(path, 777.125) and b"secret" not in path.read_bytes()


def test_rows_outside_the_subset_are_never_stored(planted, path):
    Lm("y ~ x", planted, subset=planted.index != planted.index[5]).fit().save(path, False)
    assert not holds(path, SENTINELS["x"])


def test_a_cutpoint_for_each_row_counts_as_rows(rows, path):
    for results in (Polr("y ~ t", rows).fit(), TramDAG([Polr("y ~ t")]).fit(rows)):
        with pytest.raises(ValueError, match="299 cutpoints for 300 rows.*remove_data=False"):
            results.save(path)
    assert not path.exists()


class Ranks:
    def memorize_chunk(self, x):
        self.seen = np.sort(x)

    def memorize_finish(self):
        pass

    def transform(self, x):
        return np.searchsorted(self.seen, x)


def test_a_transform_that_remembers_rows(rows, path, reload):
    names = {"ranks": patsy.stateful_transform(Ranks)}
    res = Colr("y ~ ranks(x)", rows, eval_env=names).fit()
    with pytest.raises(ValueError, match="may be rows"):
        res.save(path)
    assert_allclose(reload(res, names, remove_data=False).predict(rows), res.predict(rows))


@pytest.mark.parametrize(
    "term",
    [
        "I(x > cut)",
        "log(u) + numpy.sqrt(u)",
        "bs(u, knots=knots)",
        "g.map(doses) + g.str.upper().isin(['A']):x",
        "C(g, Treatment('b')) + x.clip(-1, 1)",
        "C(g, coding) + np.where(Q('u') > np.pi, x, 0)",
    ],
)
def test_known_functions_and_small_constants_need_no_namespace(term, rows, reload):
    names = {"cut": 0.5, "log": np.log, "numpy": np, "knots": np.array([3.0, 6.0])}
    names |= {"doses": {"a": 0, "b": 1.5, "c": 7}, "coding": [[0, 1], [1, 1], [3, 0]]}
    res = Colr(f"y ~ {term}", rows, eval_env=names).fit()
    assert_allclose(reload(res).predict(rows), res.predict(rows))


def test_other_names_come_from_the_namespace(rows, path, reload):
    names = {"dose": lambda u: np.minimum(u, 5), "pd": pd, "special": special, "ref": rows.u}
    formula = "y ~ dose(u) + pd.cut(x, [-9, 0, 9]) + special.expit(x) + abs(u - ref.mean())"
    res, names = Colr(formula, rows, eval_env=names).fit(), names | {"abs": abs}
    assert_allclose(reload(res, names).predict(rows), res.predict(rows))
    with pytest.raises(
        NamespaceError, match="'abs', 'dose', 'pd.cut', 'ref.mean', 'special.expit'"
    ):
        load(path)
    rewritten = names | {"dose": lambda u: u.clip(upper=5)}
    assert_allclose(load(path, rewritten).predict(rows), res.predict(rows))
    for change in ({"dose": lambda u: np.minimum(u, 5.01)}, {"dose": 5}, {"ref": rows.x}):
        with pytest.raises(NamespaceError, match=next(iter(change))):
            load(path, names | change)


def test_a_change_that_cannot_be_tried_is_warned_of(rows, path):
    Colr("y ~ f(g)", rows, eval_env={"f": lambda g: g.str.contains("a")}).fit().save(path)
    with pytest.warns(UserWarning, match="code of 'f'"):
        load(path, {"f": lambda g: g.str.contains("b")})


def test_a_module_lends_only_its_pure_functions(rows, path):
    Colr("y ~ np.sinc(x)", rows).fit().save(path)
    with pytest.raises(NamespaceError, match="'np.sinc': np.sinc"):
        load(path, {"np": np})
    assert load(path, {"np.sinc": np.sinc}).converged


@pytest.mark.parametrize("term", ["I([v for v in x])", "x.apply(np.exp)", "I((lambda v: v)(x))"])
def test_code_that_could_not_be_loaded_is_not_saved(term, rows, path):
    with pytest.raises(ValueError, match="cannot be saved.*Move that code into a function"):
        Colr(f"y ~ {term}", rows).fit().save(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("code", "changes"),
    [
        ("x.to_csv(MARK)", {}),
        ("np.save(MARK, x)", {}),
        ("np.save(MARK, x)", {"functions": {"np.save": "np.save"}}),
        ("x + open(MARK, 'w')", {}),
        ("x + open(MARK, 'w')", {"constants": {"open": 1}}),
        ("x + open(open)", {"variables": ["x", "open"]}),
        ("x.__class__", {}),
        ("x + s.format(s)", {"constants": {"s": "{}"}, "functions": {"s.format": "I"}}),
        ("x + (y := 1)", {}),
        ("f'{x}'", {}),
    ],
)
def test_edited_code_is_refused(code, changes, rows, path):
    Colr("y ~ x", rows).fit().save(path, remove_data=False)
    document, arrays = unpack(path.read_bytes(), "")
    code = code.replace("MARK", repr(str(path.with_name("mark"))))
    document = json.loads(json.dumps(document).replace('[["x"]]', json.dumps([[code]])))
    next(r for r in document["records"] if r.get("code") == "x").update(changes, code=code)
    path.write_bytes(pack(document, arrays))
    with pytest.raises(FileFormatError):
        load(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_column_name_is_not_run_on_a_refit(rows, reload):
    back = reload(Colr(rows.y, rows.x.rename("print(x)")).fit())
    with pytest.raises(ValueError, match=r"column 'print\(x\)'"):
        back.model.fit(data=rows)


def test_a_file_is_a_plain_zip(rows, path):
    res = Colr("y ~ x", rows).fit()
    res.save(path)
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read("model.json"))
        node = document["records"][document["root"]]
        params = np.load(archive.open(f"arrays/{node['params']}.npy"), allow_pickle=False)
    assert (node["loglik"], params.size) == (res.llf, res.params.size)
