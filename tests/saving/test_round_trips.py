import copy
import datetime
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import tramdag_sm
from tramdag_sm import BoxCox, Colr, Coxph, Lehmann, Lm, Polr, Survreg, TramDAG

pytestmark = pytest.mark.filterwarnings("ignore::tramdag_sm.SeparationWarning")
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}
NODES = {
    "empty": lambda d: Colr("y ~ 1", d).fit(),
    "order": lambda d: Colr("y ~ x*g", d, order=21).fit(cov_type="HC1"),
    "states": lambda d: BoxCox("y ~ center(x) + standardize(np.log(u)):t + bs(u, df=4)", d).fit(),
    "cubic": lambda d: Lm("y ~ te(cr(x, df=3), cc(u, df=3), constraints='center')", d).fit(),
    "contrasts": lambda d: Lehmann("y ~ C(g, Sum) + C(site) + C(w, Poly) | x", d).fit(),
    "strata": lambda d: Coxph("Surv(time, event) | g ~ x", d).fit(**CLUSTERS),
    "entry": lambda d: Survreg("Surv(time / 2, time, event) ~ x", d, offset="t").fit(),
    "interval": lambda d: Colr("Interval(y - 1, y + 2) ~ x", d).fit(),
    "ramp": lambda d: Colr("y | u ~ x", d, freq_weights=d.w).fit(),
    "zeros": lambda d: Colr("zeros ~ x", d, sample_weights="u").fit(),
    "counts": lambda d: Colr("count ~ x", d).fit(cov_type="HAC", cov_kwds={"maxlags": 3}),
    "smooth": lambda d: Colr("y ~ cs(u) + cs(x, by=t) + cs(x, g)", d).fit(**CLUSTERS),
    "shape": lambda d: Colr("y ~ ci(x, g)", d).fit(),
    "separated": lambda d: Polr("k ~ x + rare", d, link="probit").fit(),
    "cutpoints": lambda d: Polr("np.round(y * 2) ~ x + g", d).fit(),
    "robust cutpoints": lambda d: Polr("np.round(y * 2) ~ x + g", d).fit(**CLUSTERS),
    "ridge": lambda d: Polr("event ~ x + u", d).fit_regularized(alpha={"x": 0.1}),
    "adam": lambda d: Colr("y ~ x", d).fit(method="adam", epochs=200, tol=10, progress=False),
    "subset": lambda d: Colr("y ~ x", d.assign(x=d.x.where(d.w > 1)), subset=d.t == 1).fit(),
    "arrays": lambda d: Colr(d.y, d[["x", "u"]]).fit(),
}


def same(left, right):
    assert_frame_equal(pd.DataFrame(left), pd.DataFrame(right), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("remove_data", [True, False])
@pytest.mark.parametrize("name", NODES)
def test_node(name, remove_data, rows, reload):
    res, new = NODES[name](rows), rows.iloc[:20]
    back = reload(res, remove_data=remove_data)
    assert type(back.model) is type(res.model)
    assert back.mle_retvals == res.mle_retvals
    assert back.summary(baseline=True).as_text() == res.summary(baseline=True).as_text()
    questions = [
        lambda r: r.cov_params(),
        lambda r: r.predict(new),
        lambda r: r.loglikeobs(new),
        lambda r: r.simulate(new, draws=3, rng=1),
        lambda r: r.get_prediction(new, which="linear").summary_frame(),
    ]
    if not remove_data:
        questions += [
            lambda r: r.loglikeobs(),
            lambda r: r.get_robustcov_results("HC0").bse,
            lambda r: r.model.hessian(r.params),
        ]
    for question in questions:
        same(question(back), question(res))
    assert res.node.problem is not None
    same(reload(back, remove_data=remove_data).predict(new), res.predict(new))


def test_loaded_results_refit_pickle_and_copy(rows, reload):
    res = Colr("y ~ cs(u) + np.exp(x) + C(g, Sum)", rows, order=4, freq_weights="w").fit()
    back = reload(res)
    same(back.model.fit(data=rows).params, res.params)
    same(back.shift_curve("u", [2, 5]), res.shift_curve("u", [2, 5]))
    for twin in (pickle.loads(pickle.dumps(back)), copy.deepcopy(back)):
        same(twin.predict(rows), res.predict(rows))


def test_offset_given_as_values(rows, reload):
    res = Colr("y ~ x", rows, offset=rows.u.to_numpy() / 9).fit()
    same(reload(res).predict(rows, offset=0.5), res.predict(rows, offset=0.5))
    same(reload(res, remove_data=False).predict(), res.predict())


DAYS = pd.date_range("2020-03-28", periods=3, tz="Europe/Zurich")
LEVELS = [
    ["ä", "1", "<b>"],
    [3, 10**15, -1],
    [0.1, 1.0, 1e300],
    [False, True],
    pd.interval_range(0, 3),
    pd.IntervalIndex.from_breaks([-np.inf, 0.5, np.inf]),
    pd.interval_range(pd.Timestamp("2020"), periods=3),
    DAYS,
    DAYS.tz_localize(None),
    pd.period_range("2020-01", periods=3, freq="M"),
    pd.to_timedelta([1, 2, 3], "D"),
    [datetime.date(2020, 1, k) for k in (1, 2, 3)],
]


@pytest.mark.parametrize("levels", LEVELS, ids=lambda levels: type(levels[0]).__name__)
def test_levels_keep_their_type(levels, rows, reload):
    def coded(codes):
        return pd.Categorical.from_codes(codes % len(levels), levels, ordered=True)

    data = rows.assign(a=coded(rows.site), b=coded(rows.w))
    data = data.assign(c=np.asarray(coded(rows["count"]))).set_index(["b", "g"], drop=False)
    res = Polr("a ~ b + C(c)", data).fit()
    for remove_data in (True, False):
        back = reload(res, remove_data=remove_data)
        assert list(map(repr, back.node.structure.levels)) == [
            *map(repr, res.node.structure.levels)
        ]
        assert_series_equal(back.simulate(data, rng=0), res.simulate(data, rng=0))
    assert_allclose(back.predict(), res.predict())
    assert back.predict().index.tolist() == data.index.tolist()


def test_many_cutpoints_take_linear_space(path, reload):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": (x := random.normal(size=5000)), "y": x + random.normal(size=5000)})
    res = Polr("y ~ x", data).fit()
    same(reload(res, remove_data=False).bse, res.bse)
    assert path.stat().st_size < 250 * 5000
    res = Polr("np.round(y * 300) ~ x", data).fit()
    same(reload(res).bse, res.bse)
    assert res.params.size > 1000 and path.stat().st_size < 200 * res.params.size


@pytest.mark.parametrize("options", [{}, CLUSTERS, {"missing": "nodewise", "freq_weights": "w"}])
def test_dag(options, rows, reload):
    data = rows.assign(
        y=rows.y.where(rows.site > 2), t=rows.t.astype("Int64").where(rows.site < 23)
    )
    fit = TramDAG(["t ~ x + g", "k ~ t + x", "y ~ k + t + cs(u)"]).fit(data, **options)
    bare, whole = reload(fit), reload(fit, remove_data=False)
    for back in (bare, whole):
        assert back.summary().as_text() == fit.summary().as_text()
        for question in (
            lambda f: f.effect("y", "t", population=rows).summary_frame(),
            lambda f: f.sample(50, do={"t": 1}, population=rows, rng=0),
            lambda f: f.abduct(rows, rng=0),
        ):
            same(question(back), question(fit))
    with pytest.raises(ValueError, match="population="):
        bare.effect("y", "t")
    assert_allclose(
        bare.effect("y", "t", population=data.dropna()).estimate,
        fit.effect("y", "t", population=data.dropna()).estimate,
    )
    same(whole.effect("y", "t").summary_frame(), fit.effect("y", "t").summary_frame())
    same(whole.sample(50, rng=0), fit.sample(50, rng=0))
    same(whole.test_missing_edges(), fit.test_missing_edges())
    with pytest.raises(ValueError, match="no rows"):
        reload(bare, remove_data=False)


@pytest.mark.parametrize("remove_data", [True, False])
def test_posteriors(remove_data, rows, reload):
    post = TramDAG(["t ~ x", Lm("y ~ t + center(x)")]).fit_bayes(rows, "laplace", draws=1000, rng=0)
    back, node = reload(post, remove_data=remove_data), reload(post["y"], remove_data=remove_data)
    given = {"population": rows} if remove_data else {}
    assert back.summary().as_text() == post.summary().as_text()
    assert node.summary().as_text() == post["y"].summary().as_text()
    same(back.draws, post.draws)
    same(back.sample(20, rng=0, **given), post.sample(20, rng=0, **given))
    for loaded, original, target in ((back, post, ["y", "t"]), (node, post["y"], ["t"])):
        effects = (p.effect(*target, values=(0, 1), draws=40, **given) for p in (loaded, original))
        same(*(effect.summary_frame() for effect in effects))


def test_fits_to_dask_frames(rows, reload):
    parts = pytest.importorskip("dask.dataframe").from_pandas(rows[["y", "x", "t", "site"]], 2)
    fit = TramDAG(["t ~ x", "y ~ t + center(x)"]).fit(parts, **CLUSTERS)
    back = reload(fit)
    assert back.summary().as_text() == fit.summary().as_text()
    same(*(f.effect("y", "t", population=rows).summary_frame() for f in (back, fit)))
    assert reload(fit["y"]).mle_retvals == fit["y"].mle_retvals
    for results in (fit, fit["y"]):
        with pytest.raises(ValueError, match="Dask"):
            reload(results, remove_data=False)


def test_a_fresh_process_gives_the_same_digits(path):
    data = tramdag_sm.datasets.birthwt()
    fit = TramDAG(["smoke ~ center(age)", "bwt ~ cs(lwt) + smoke + bs(age, df=3)"]).fit(data)
    fit.save(path)
    script = """import sys, tramdag_sm as t
print(t.load(sys.argv[1]).sample(9, population=t.datasets.birthwt(), rng=0).bwt.tolist())"""
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output.strip() == str(fit.sample(9, population=data, rng=0).bwt.tolist())
