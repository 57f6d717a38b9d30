import contextlib
import copy
import os
import pickle
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tramdag_sm import Colr, Coxph, Lm, Multinom, Polr, TramDAG, load
from tramdag_sm.saving.archive import VERSION, FileFormatError, NamespaceError, pack, seal, unpack

ODD = [
    None,
    -1,
    0,
    1,
    2,
    7,
    10**12,
    0.5,
    True,
    "",
    "x",
    "cutpoints",
    [],
    [0],
    {},
    {"float": ["nan"]},
]


@pytest.fixture(scope="module")
def files(rows, tmp_path_factory):
    path, contents = tmp_path_factory.mktemp("fuzz") / "model.tram", []
    gappy = rows.assign(x=rows.x.mask(np.arange(len(rows)) % 7 == 0))
    for results, remove_data in (
        (Coxph("Surv(time, event) | t ~ C(site) + bs(u, df=4) | x", rows).fit(), False),
        (Coxph("Surv(time, event) | t ~ x", rows, partial=True).fit(), False),
        (Colr("y ~ cs(u, by=t) + ci(x, g)", rows).fit(), True),
        (Colr("y ~ cs(u, x, g, k, by=t)", rows).fit(), True),
        (Colr("zeros | u ~ g", rows).fit(cov_type="cluster", cov_kwds={"groups": "site"}), False),
        (Polr("y ~ x", rows).fit(cov_type="HC0"), False),
        (TramDAG(["t ~ x", "k ~ t + center(x)"]).fit(rows, cov_type="HC1"), True),
        (Multinom("g ~ t + cs(x, k=5)", rows).fit(), False),
        (TramDAG(["g ~ x", "y ~ g"]).fit(rows), True),
        (Lm("y ~ x", rows).fit_bayes("laplace", draws=200, rng=0), True),
        (Coxph("Competing(time, g) | t ~ x", rows, censored="a").fit(cov_type="HC0"), True),
        (TramDAG(["t ~ x", "Competing(time, g, censored='a') ~ t"]).fit(rows), False),
        (Colr("y ~ t + (x | site) | u", rows).fit(), True),
        (TramDAG(["t ~ x", "k ~ t + (1 | site) + (1 | g)"]).fit(rows), False),
        (Colr("y ~ t + cs(x)", gappy, missing="impute").fit(imputations=2), True),
        (
            TramDAG(["t ~ x", Polr("k ~ t + x")]).fit(
                gappy, "HC0", missing="impute", imputations=2
            ),
            True,
        ),
    ):
        results.save(path, remove_data)
        contents.append(path.read_bytes())
    return path, contents


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32))
def test_any_changed_or_missing_byte_is_noticed(seed, files):
    (path, contents), random = files, np.random.default_rng(seed)
    content = bytearray(contents[random.integers(len(contents))])
    place = random.integers(len(content)) if seed % 3 else random.integers(-600, 100)
    if seed % 2:
        content[place] ^= random.integers(1, 256)
    else:
        del content[place:]
    path.write_bytes(content)
    with pytest.raises(FileFormatError, match=r"damaged|not a saved"):
        load(path)
    if seed % 2:  # with a new checksum it may be valid, but must fail in no other way
        path.write_bytes(seal(bytes(content)))
        with contextlib.suppress(FileFormatError):
            load(path)


def edit(document, arrays, random):
    def pick(options):
        return options[random.integers(len(options))]

    if random.random() < 0.5:
        array = arrays[k := random.integers(len(arrays))]
        spiked = array.copy()
        odd = [-1, 0, 3, 10**9] + [np.nan, np.inf] * (array.dtype.kind == "f")
        if array.size:
            spiked.flat[random.integers(array.size)] = pick(odd)
        longer = np.concatenate([array, array])
        arrays[k] = pick([spiked, spiked, array[1:], array[..., :1], array[::-1], array.T, longer])
        return
    holder = pick(document["records"])
    key = pick(list(holder))
    while isinstance(holder[key], list) and holder[key] and random.random() < 0.5:
        holder, key = holder[key], random.integers(len(holder[key]))
    value = holder[key]
    near = [value + 1, value - 1] if type(value) is int else [not value]
    near = [value[1:], value + value] if isinstance(value, list) else near
    holder[key] = pick(near if random.random() < 0.6 else ODD)


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "400")))
@given(seed=st.integers(0, 2**32))
def test_an_edited_file_is_refused_or_safe_to_use(seed, files, rows):
    """With NUMBA_BOUNDSCHECK=1, a bad index that reaches a kernel is an IndexError here."""
    (path, contents), random = files, np.random.default_rng(seed)
    document, arrays = copy.deepcopy(unpack(contents[random.integers(len(contents))], ""))
    edit(document, arrays, random)
    path.write_bytes(pack(document, arrays))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            back = load(path)
        except (FileFormatError, NamespaceError) as error:
            assert "index is out of bounds" not in str(error)
            return
        for node in getattr(back, "nodes", {"": back}).values():
            uses = [node.summary, lambda n=node: n.simulate(rows[:9], rng=0)]
            if hasattr(node, "node"):
                uses += [lambda n=node: n.loglikeobs(rows[:9])]
                uses += [lambda n=node: n.hessv] * (node.node.problem is not None)
            for use in uses:
                with contextlib.suppress(ValueError):
                    use()


def test_foreign_and_newer_files(files):
    path, contents = files
    path.write_bytes(pack(*unpack(contents[0], ""), version=VERSION + 1))
    with pytest.raises(FileFormatError, match=rf"format {VERSION + 1}.*Upgrade"):
        load(path)
    path.write_bytes(pickle.dumps([1]))
    with pytest.raises(FileFormatError, match="pickle"):
        load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sheet.xml", "")
    with pytest.raises(FileFormatError, match="not a saved"):
        load(path)


def test_a_failed_save_leaves_the_old_file(rows, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        Colr("y ~ x", rows).fit().save(path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_permissions_and_links(rows, path):
    res, link = Colr("y ~ x", rows).fit(), path.with_name("link")
    path.touch()
    path.chmod(0o664)
    link.symlink_to(path)
    res.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o664
    res.save(path, remove_data=False)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(NotImplementedError, match=r"tramdag_sm\.load"):
        res.load(path)
