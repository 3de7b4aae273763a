import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyfh.cli
from pyfh import InputError, TooLargeError, datasets
from pyfh.phase import PhaseCurve, evaluate, fit_objects, load_basis, search_basis
from pyfh.phase.basis import SYSTEMS
from pyfh.phase.functions import hg1g2
from pyfh.phase.search import _curves, _objective, _rms

STORED = Path(__file__).parent / "stored"


def check_conditions(basis):
    """On a far finer grid than the search's own."""
    if basis.system == "magnitude":
        phi = basis(np.linspace(0, 150, 15_001))
        assert (phi[0] == 1).all()
        assert phi.min() > -1e-4
        assert (phi - np.minimum.accumulate(phi)).max() < 1e-4
    else:
        first, second = basis(np.linspace(0.1, 177, 15_001)).T
        ratio = np.arctan(second / first)
        assert first.min() > 0
        assert (ratio - np.minimum.accumulate(ratio)).max() < 1e-3


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("system", SYSTEMS)
def test_kernel_agrees_with_fits_and_conditions_in_python(system, constrained):
    start = SYSTEMS[system].initial(None, constrained)
    assert len(start.values) == 18
    _, data = _curves(datasets.phase_curves(), start, {}, False)
    objective, rng, met = _objective(start, data), np.random.default_rng(1), []
    for spread in np.geomspace(0.003, 0.5, 40):
        values = start.values * np.exp(spread * rng.normal(size=18))
        trial = replace(start, values=tuple(values))
        met.append(trial.meets_conditions())
        expected = _rms(trial, data).mean() if met[-1] else np.inf
        assert objective.mean_rms(values) == pytest.approx(expected, rel=1e-5)
    assert 5 < sum(met) < 35


def test_search_beats_the_published_basis(shared):
    helsinki, carbognani = (
        pd.read_csv(shared / f"public-data/mag_{name}.csv")
        for name in ("helsinki_examples", "carbognani2019")
    )
    published = fit_objects(helsinki, constrained=False, noise="gaussian")["rms"].mean()
    assert published == pytest.approx(0.02119, abs=1e-5)
    search = search_basis(helsinki, validation=carbognani, seed=1)
    assert search.rms < 0.017 < published
    assert search.left_out_rms < 0.045
    assert fit_objects(helsinki, search.best, noise="gaussian")["rms"].mean() == pytest.approx(
        search.rms
    )
    assert fit_objects(carbognani, search.best, noise="gaussian")["rms"].mean() == pytest.approx(
        search.left_out_rms
    )
    for basis in search.ensemble:
        check_conditions(basis)


def simulated(truth, objects, rng, noise):
    rows = []
    for name in range(objects):
        alpha = 0.3 + 79 * rng.uniform(size=25) ** 2
        if truth.system == "magnitude":
            g1, g2, _ = rng.dirichlet([2, 2, 2])
            params = {"H": 8, "G1": g1, "G2": g2}
        else:
            b, inversion = rng.uniform(8, 30), np.radians(rng.uniform(14, 28))
            params = {"a1": b * np.cos(inversion), "a2": -b * np.sin(inversion)}
        values = rng.normal(evaluate(truth, alpha, params), noise)
        rows.append(pd.DataFrame({"object": name, "alpha": alpha, "value": values}))
    return pd.concat(rows, ignore_index=True)


def known(system):
    """A system well away from the one that searches start from."""
    start = SYSTEMS[system].initial(None, False)
    if system == "magnitude":
        wide, surge = (np.array(nodes) for nodes in start.nodes)
        values = np.r_[hg1g2(wide[1:])[:, :2].T.ravel(), hg1g2(surge[1:-1])[:, 2], -0.4]
    else:
        x = np.radians(start.nodes[0][1:-1])
        envelope = np.sin(x) ** 0.45 * np.cos(x / 2) ** 2
        values = np.r_[envelope * np.sin(x), envelope * np.cos(x)]
    return replace(start, values=tuple(values))


@pytest.mark.parametrize(("system", "noise"), [("polarization", 0.03), ("magnitude", 0.005)])
def test_search_recovers_the_curves_of_a_known_basis(system, noise):
    truth, rng = known(system), np.random.default_rng(2)
    # Fresh objects without noise: what is left is the error of the basis alone.
    fresh = simulated(truth, 20, rng, 0)
    search = search_basis(simulated(truth, 20, rng, noise), system, validation=fresh, seed=1)
    assert search.summary()["start_rms"]["left out"] > 2 * noise
    assert search.left_out_rms < noise / 3
    assert len(set(search.ensemble)) == 20
    assert search.ensemble_rms.max() - search.rms < 0.0201 * search.summary()["start_rms"].iloc[0]
    for basis in search.ensemble:
        check_conditions(basis)


def test_without_validation_each_object_is_left_out_once():
    table = datasets.phase_curves()
    search = search_basis(table, "polarization", steps=3000, folds=3, seed=1)
    assert search.summary()["objects"].tolist() == [12, 12]
    assert search.left_out_rms > search.rms
    assert "left out" in repr(search)
    assert 1 < search.best.max_angle / table["alpha"].max() < 1.15
    again = search_basis(table, "polarization", steps=3000, folds=3, seed=1, threads=1)
    assert again.ensemble == search.ensemble


def test_a_search_that_only_learns_noise_says_so():
    truth, rng = SYSTEMS["polarization"].initial(None, False), np.random.default_rng(3)
    noisy, fresh = simulated(truth, 2, rng, 0.3), simulated(truth, 5, rng, 0.01)
    search = search_basis(noisy, "polarization", validation=fresh, steps=3000, seed=1)
    assert "did no better" in repr(search)


def test_searches_that_are_refused():
    table = datasets.phase_curves()
    with pytest.raises(InputError, match="in both tables"):
        search_basis(table, validation=table[:20])
    with pytest.raises(InputError, match="two or more objects"):
        search_basis(table[:40])
    with pytest.raises(InputError, match=r"sim-bright, V .*row 2"):
        search_basis(table.assign(mag=table["mag"].mask(table.index == 2)))
    with pytest.raises(InputError, match="must end at 180°"):
        search_basis(table, "polarization", nodes=[[0, 10, 30, 90]])
    with pytest.raises(TooLargeError):
        search_basis(table.loc[np.zeros(200_001, int)])


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_basis_is_saved_loaded_and_used_as_a_model(system, tmp_path):
    basis = SYSTEMS[system].initial(None, True)
    basis.save(path := tmp_path / "mine.json")
    loaded = load_basis(path)
    assert loaded == basis

    table = simulated(basis, 1, np.random.default_rng(4), 0.01)
    curve = PhaseCurve(table["alpha"], table["value"], model=loaded)
    post = curve.sample(seed=1)
    assert post.summary()["mean"]["sigma"] == pytest.approx(0.01, rel=0.4)
    assert post.derived()["median"].to_dict() == pytest.approx(curve.fit().derived(), rel=0.02)

    table.to_csv(observations := tmp_path / "observations.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        pyfh.cli.main(["phase", str(observations), "--model", str(path)])


def test_features_of_a_polarization_basis_are_those_of_its_curve():
    basis, alpha = known("polarization").normalised(), np.linspace(0, 40, 40_001)
    values = evaluate(basis, alpha, {"a1": 18, "a2": -6})
    zero = np.flatnonzero(values < 0)[-1]
    expected = [alpha[zero], np.gradient(values, alpha)[zero], alpha[values.argmin()], values.min()]
    found = PhaseCurve(alpha[::1000], values[::1000], model=basis).fit().derived()
    assert list(found.values()) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("file", "params", "expected"),
    [
        (
            "magnitude_v1.json",
            {"H": 7, "G1": 0.3, "G2": 0.4},
            [7.09780594, 7.417522941, 8.029529895],
        ),
        ("polarization_v1.json", {"a1": 18, "a2": -6}, [-0.130769801, -1.105696526, -0.057523009]),
    ],
)
def test_stored_files_still_give_their_curves(file, params, expected):
    curve = evaluate(load_basis(STORED / file), [0.5, 6, 25], params)
    np.testing.assert_allclose(curve, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade pyfh"),
        ({"format": "other"}, "not a saved basis"),
        ({"system": "colour"}, "damaged"),
        ({"values": [0.5] * 17}, "need 18 finite values"),
        ({"values": [0.5] * 18}, "breaks the conditions"),
        ({"nodes": 3}, "damaged"),
    ],
)
def test_damaged_files_are_refused(change, message, tmp_path):
    stored = json.loads((STORED / "magnitude_v1.json").read_text())
    (path := tmp_path / "basis.json").write_text(json.dumps(stored | change))
    with pytest.raises(InputError, match=message):
        load_basis(path)
