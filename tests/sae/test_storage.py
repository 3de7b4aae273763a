import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyfh
from pyfh.sae.core.part import Bounding
from pyfh.sae.fit import archive

STORED = Path(__file__).parent / "stored"
DATA = pyfh.datasets.illinois().assign(n=np.arange(102) % 9 + 4)
DATA.loc[3, ["acres", "se"]] = np.nan
TOTALS = DATA.groupby("district").truth.sum()
NAMES = ["Intercept", "corn"]


def model(formula="acres ~ corn", data=DATA, **options):
    return pyfh.FayHerriot(formula, data, **{"se": "se", "area": "county"} | options)


def constrained(**options):
    return pyfh.Constraints(lower="lower_loose", **options)


FITS = {
    "exact": lambda: model("acres ~ corn + C(district)").sample(50, seed=1),
    "integrate": lambda: model(prior=pyfh.HalfCauchy(5), transform="log").integrate(),
    "eblup": lambda: model(effect_scale="n", smooth="~ log(n)").eblup("ml"),
    "pooled": lambda: model(smooth="pooled", size="n", prior=pyfh.InverseGamma(1, 2)).integrate(),
    "production": lambda: model(
        nested_in="district", df="n", constraints=constrained(total=TOTALS, by="district")
    ).sample(seed=1),
    "two stages": lambda: model(
        constraints=constrained(max_total=1.05 * TOTALS.sum(), restrict="prior"),
        beta_prior=pyfh.Normal(pd.Series([10, 120], NAMES[::-1]), sd=[30, 20]),
    ).sample(seed=1),
    "benchmarked": lambda: model().sample(50, seed=1).benchmark(TOTALS, by="district"),
    "arrays": lambda: pyfh.FayHerriot.from_arrays(
        DATA.acres.to_numpy(), np.ones(102), variance=25
    ).sample(50, seed=1),
    "parts": lambda: model(residual=pyfh.StudentT(), covariate_se={"corn": 0.2}).sample(seed=1),
    "soft": lambda: model(constraints=constrained(total=11_799, total_se=40)).sample(seed=1),
    "mean": lambda: model(statistic="mean", size="n", population=50).sample(seed=1),
    "total": lambda: model("acres ~ 1", statistic="total", exposure="lower").sample(seed=1),
    "proportion": lambda: model(
        data=DATA.eval("acres = acres / 400"),
        se=None,
        statistic="proportion",
        size=30,
        population=99,
    ).sample(seed=1),
    "repaired": lambda: pyfh.FayHerriot(
        "direct_enroll_total ~ api_stu_total - 1",
        pyfh.datasets.california(),
        se="se_enroll_total",
        effect_scale="api_stu_total",
    ).sample(seed=1),
    "odd index": lambda: model(data=DATA.set_index(["district", "county"]), area=None).eblup(),
}


@pytest.mark.parametrize("kind", FITS)
def test_a_fit_comes_back_the_same(kind, tmp_path):
    fit = FITS[kind]()
    fit.save(tmp_path / "fit.pyfh")
    back = pyfh.load(tmp_path / "fit.pyfh")
    assert (type(back), repr(back), back.info) == (type(fit), repr(fit), fit.info)
    assert_frame_equal(back.publish(round_to=1), fit.publish(round_to=1), check_exact=True)
    assert_frame_equal(back.estimates(0.8), fit.estimates(0.8), rtol=1e-12)


def test_only_the_columns_in_use_are_saved(tmp_path):
    data = DATA.assign(day=pd.Timestamp("2020-01-02"), mixed=[1, "a", None] * 34, secret="hush")
    fit = model(data=data).sample(50, seed=1)
    fit.save(tmp_path / "fit.pyfh")
    assert b"hush" not in zipfile.ZipFile(tmp_path / "fit.pyfh").read("fit.json")
    assert list(pyfh.load(tmp_path / "fit.pyfh").model.data) == ["county", "acres", "se", "corn"]
    fit.save(tmp_path / "fit.pyfh", data="district")
    assert "district" in pyfh.load(tmp_path / "fit.pyfh").model.data
    fit.save(tmp_path / "fit.pyfh", data=True)
    pyfh.load(tmp_path / "fit.pyfh").save(tmp_path / "fit.pyfh")
    back = pyfh.load(tmp_path / "fit.pyfh")
    assert_frame_equal(back.model.data, data)
    assert_frame_equal(back.aggregate("district"), fit.aggregate("district"))
    np.testing.assert_array_equal(back.model.sample(50, seed=1).draws.theta, fit.draws.theta)
    fit.save(tmp_path / "fit.pyfh", data=False)
    assert b"hush" not in zipfile.ZipFile(tmp_path / "fit.pyfh").read("fit.json")
    assert pyfh.load(tmp_path / "fit.pyfh").model.data is None


def test_files_of_format_1_still_open():
    """Never write these files again: they stand for what users have on their disks."""
    sampled = pyfh.load(STORED / "sampled-1.pyfh")
    assert sampled.estimates().estimate["C001"] == pytest.approx(156.9666, abs=1e-4)
    np.testing.assert_allclose(sampled.aggregate().estimate, 1650)
    assert sampled.model.arguments["prior"] == pyfh.HalfCauchy(10)
    integrated = pyfh.load(STORED / "integrated-1.pyfh")
    assert integrated.estimates().estimate["C001"] == pytest.approx(130.2353, abs=1e-4)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pyfh")), ids=lambda path: path.stem)
def test_every_stored_fit_has_the_estimates_that_it_was_saved_with(path):
    saved, fit = archive.read(path), pyfh.load(path)
    # The release that wrote format 1 understated the ML MSE of an unsampled area.
    columns = [
        "direct",
        "direct_se",
        "estimate",
        *(["ci_low", "ci_high"] * ("eblup" not in path.stem)),
    ]
    assert_frame_equal(fit.estimates()[columns], saved["estimates"][columns], rtol=1e-9)
    assert_frame_equal(fit.spec.columns.data, saved["data"])
    assert fit.check().findings


def test_a_format_1_fit_keeps_its_model():
    assert pyfh.load(STORED / "districts-1.pyfh").spec.constraints.restrict == "posterior"
    # A bare call on this table is refused, but what was saved is the textbook model.
    assert "repaired" not in pyfh.load(STORED / "sums-1.pyfh").model.sample(seed=1).info


def test_close_floors_are_a_covariate_of_records_only_from_format_6():
    old = pyfh.load(STORED / "records-floors-5.pyfh").model
    new = pyfh.UnitLevel.from_saved(old.spec.arguments | {"close_bounds": True}, None)
    close = [any(isinstance(part, Bounding) for part in x.spec.parts) for x in (old, new)]
    assert close == [False, True]


def edited(tmp_path, change=lambda document: None, **members):
    with zipfile.ZipFile(STORED / "integrated-1.pyfh") as source:
        files = {name: source.read(name) for name in source.namelist()}
    document = json.loads(files["fit.json"])
    change(document)
    with zipfile.ZipFile(tmp_path / "fit.pyfh", "w") as target:
        for name, content in (files | members | {"fit.json": json.dumps(document)}).items():
            target.writestr(name, content)
    return tmp_path / "fit.pyfh"


def test_a_stored_formula_is_never_evaluated(tmp_path):
    def set_to(**values):
        return lambda document: document["model"]["dict"].update(values)

    assert (
        pyfh.load(edited(tmp_path, set_to(formula="y ~ I(1/0)"))).model.arguments["formula"]
        == "y ~ I(1/0)"
    )
    with pytest.raises(pyfh.InputError, match="formula in place of a matrix"):
        pyfh.load(edited(tmp_path, set_to(smooth="~ log(se)")))


def test_a_pickled_array_is_refused(tmp_path):
    np.save(pickled := io.BytesIO(), np.array([None], object))
    with pytest.raises(pyfh.InputError, match="allow_pickle"):
        pyfh.load(edited(tmp_path, **{"arrays/0.npy": pickled.getvalue()}))


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(pyfh.InputError, match="upgrade"):
        pyfh.load(edited(tmp_path, lambda document: document.update(version=archive.VERSION + 1)))


def test_recomputed_estimates_are_checked_against_the_stored_ones(tmp_path):
    path = edited(tmp_path, lambda document: document["model"]["dict"].update(prior="flat_sd"))
    with pytest.warns(pyfh.PyfhWarning, match="other estimates"):
        pyfh.load(path)


def test_a_cut_file_is_called_damaged(tmp_path):
    (tmp_path / "fit.pyfh").write_bytes((STORED / "sampled-1.pyfh").read_bytes()[:2000])
    with pytest.raises(pyfh.InputError, match="damaged"):
        pyfh.load(tmp_path / "fit.pyfh")
