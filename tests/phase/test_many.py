import io

import numpy as np
import pandas as pd
import pytest

import pyfh.cli
from pyfh import InputError, PyfhWarning, datasets
from pyfh.phase import PhaseCurve, fit_objects, sample_objects
from tests.reference.phase import simulate_survey


@pytest.fixture
def table():
    return datasets.phase_curves()


@pytest.mark.parametrize(
    ("model", "value", "error"),
    [
        ("HG1G2", "mag", "mag_err"),
        ("linexp", "mag", "mag_err"),
        ("pol_trig", "polarization", "pol_err"),
    ],
)
@pytest.mark.parametrize("noise", ["robust", "gaussian"])
def test_each_row_is_the_fit_of_its_own_curve(table, model, value, error, noise):
    shuffled = table.sample(frac=1, random_state=1)
    if noise == "robust" and value == "mag":
        # Bands of one object would inform each other.
        shuffled["object"] += shuffled["band"]
    shuffled[value] += np.random.default_rng(1).normal(0, 2 * shuffled[error])
    results = fit_objects(shuffled, model, noise=noise)
    groups = shuffled.groupby(["object", "band"], sort=False)
    assert list(zip(results["object"], results["band"], strict=True)) == [key for key, _ in groups]
    for (_, row), (_, own) in zip(results.iterrows(), groups, strict=True):
        fit = PhaseCurve(own["alpha"], own[value], own[error], model, noise=noise).fit()
        expected = fit.params | fit.derived() | {"chi2": fit.chi2, "n": len(own)}
        expected |= {f"{name}_se": se for name, se in fit.se.items()}
        assert row[list(expected)].to_dict() == pytest.approx(expected, nan_ok=True)
        assert row["undetermined"].split() == fit.undetermined
        assert row["notes"] in " ".join(fit.notes)
    assert results["notes"].str.contains("times the error bars").sum() > 6


def test_fits_do_not_depend_on_the_kernels_chunks(table, monkeypatch):
    whole = fit_objects(table)
    monkeypatch.setattr("pyfh.phase.noise._CHUNK", 50)
    pd.testing.assert_frame_equal(fit_objects(table), whole)


def test_bad_objects_are_reported_and_the_others_kept(table):
    clean = fit_objects(table.drop([*range(20), *range(40, 60)]))
    table.loc[3, "mag"], table.loc[45, "mag_err"], table.loc[47, "alpha"] = np.nan, 0, 160
    extra = pd.DataFrame(
        {"object": ["lone", None], "band": "V", "alpha": 5, "mag": 7, "mag_err": 1}
    )
    with pytest.warns(PyfhWarning, match="4 of 14 curves could not be fitted"):
        results = fit_objects(pd.concat([table, extra], ignore_index=True))
    problems = results["problem"]
    assert "magnitude is missing or not a number in row 3" in problems[0]
    assert "0–150° of HG1G2 in row 47" in problems[2] and "not positive in row 45" in problems[2]
    assert "needs 3 distinct phase angles" in problems[12]
    assert "not named in row 213" in problems[13]
    assert results.loc[problems != "", "H"].isna().all()
    pd.testing.assert_frame_equal(
        results[problems == ""].reset_index(drop=True), clean, check_dtype=False
    )


@pytest.mark.parametrize("function", [fit_objects, sample_objects])
def test_a_table_of_only_bad_objects(table, function):
    with pytest.warns(PyfhWarning, match="12 of 12"):
        assert function(table.assign(mag_err=0))["problem"].str.contains("not positive").all()


def test_apparent_magnitudes_are_reduced_but_never_by_guessing(table):
    r = np.linspace(2, 3, len(table))
    apparent = table.assign(r=r, delta=r - 1, mag=table["mag"] + 5 * np.log10(r * (r - 1)))
    with pytest.raises(InputError, match="has distances"):
        fit_objects(apparent)
    with pytest.raises(InputError, match="takes both"):
        fit_objects(apparent, sun_distance="r")
    results = fit_objects(apparent, sun_distance="r", observer_distance="delta")
    np.testing.assert_allclose(results["H"], fit_objects(table)["H"], atol=1e-6)
    assert (fit_objects(apparent, reduced=True)["H"] > results["H"]).all()


@pytest.mark.parametrize(
    "names", ["heliocentricDist topocentricDist", "helioRange topoRange", "Dhelio Dobs"]
)
def test_the_distances_of_rubin_and_fink_are_noticed(table, names):
    sun, observer = names.split()
    with pytest.raises(InputError, match=f"distances, in '{sun}' and '{observer}'"):
        fit_objects(table.assign(**{sun: 2.5, observer: 1.5}))


def test_processes_give_what_threads_give(table, monkeypatch):
    expected = sample_objects(table[:80], seed=1, jobs=2)
    monkeypatch.setattr("pyfh.phase.many._OBJECTS_FOR_PROCESSES", 2)
    pd.testing.assert_frame_equal(sample_objects(table[:80], seed=1, jobs=2), expected)


def test_columns_are_not_guessed_when_in_doubt(table):
    with pytest.raises(InputError, match="could be in 'mag' and 'V'"):
        fit_objects(table.assign(V=1))
    renamed = table.rename(columns={"object": "rock"})
    with pytest.raises(InputError, match="Name it with object="):
        fit_objects(renamed)
    assert len(fit_objects(renamed, object="Rock")) == 12
    assert len(fit_objects(table[:20][["alpha", "mag"]])) == 1


def test_fluxes_are_not_taken_for_magnitudes(table):
    with pytest.raises(InputError, match="takes magnitudes"):
        PhaseCurve(table["alpha"][:20], 10 ** (-0.4 * table["mag"][:20]), model="linexp_flux")


def test_posterior_of_an_object_does_not_depend_on_the_others(table):
    both = sample_objects(table[:80], seed=1, jobs=2)
    alone = sample_objects(table[40:80], seed=1, jobs=1)
    pd.testing.assert_frame_equal(both[2:].reset_index(drop=True), alone)
    assert both["H_low"][0] < 7 < both["H_high"][0]
    assert both["phase_integral_low"][0] < both["phase_integral"][0]


def test_a_posterior_that_has_not_converged_gives_no_estimates(table):
    with pytest.warns(PyfhWarning, match="sim-bright, V"):
        results = sample_objects(table[:20], draws=5, seed=1)
    assert "not converged" in results["problem"][0]
    assert "H" not in results


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        pyfh.cli.main(["phase", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_command_prints_or_writes_the_table(table, tmp_path, capsys):
    table.to_csv(path := tmp_path / "observations.csv", index=False)
    status, out, err = command(capsys, path)
    assert status == 0
    assert "value = mag, error = mag_err; not used: polarization and pol_err" in err
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))["G1"], fit_objects(table)["G1"])

    options = ["--model", "pol_linexp", "--ignore", "pol_err", "--out", tmp_path / "fits.xlsx"]
    assert command(capsys, path, *options)[:2] == (0, "")
    expected = fit_objects(table.drop(columns="pol_err"), "pol_linexp")
    np.testing.assert_allclose(pd.read_excel(tmp_path / "fits.xlsx")["A"], expected["A"])


def test_command_samples(table, tmp_path, capsys):
    table[:20].to_csv(path := tmp_path / "observations.csv", index=False)
    _, out, err = command(capsys, path, "--sample", "--seed", 5)
    assert "seed 5" in err
    expected = sample_objects(table[:20], seed=5)["H_high"]
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))["H_high"], expected)


def test_command_holds_parameters_and_finds_times(tmp_path, capsys):
    table = simulate_survey(np.random.default_rng(1), 3)
    table.to_csv(path := tmp_path / "survey.csv", index=False)
    status, out, err = command(capsys, path, "--fixed", "G1=0.3", "--reference-band", "g")
    assert status == 0 and "time = mjd" in err and "see the column 'notes'" in err
    expected = fit_objects(table, fixed={"G1": 0.3}, reference_band="g")[["H_se", "G1", "colour"]]
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))[expected.columns], expected, atol=1e-6)
    assert "as in G=0.15" in command(capsys, path, "--fixed", "G1")[2]


def test_command_goes_on_past_a_bad_object(table, tmp_path, capsys):
    table = table.astype({"mag": object}).replace({"sim-dark": "=1+1"})
    table.loc[0, "mag"] = "cloudy"
    table.to_csv(path := tmp_path / "observations.csv", index=False)
    status, out, err = command(capsys, path)
    assert status == 1
    assert "error: sim-bright, V: The magnitude is missing or not a number in row 1." in err
    assert pd.read_csv(io.StringIO(out))["H"].notna().sum() == 11
    assert "\n'=1+1," in out


def test_command_never_overwrites_its_input(table, tmp_path, capsys):
    table.to_csv(path := tmp_path / "observations.csv", index=False)
    assert command(capsys, path, "--out", path)[0] == 1
    pd.testing.assert_frame_equal(pd.read_csv(path), table)
