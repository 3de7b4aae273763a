"""Neighbours as other programs keep them, and one-way weights under SAR."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from libpysal.graph import Graph
from libpysal.weights import W
from scipy.optimize import minimize

import pyfh
from pyfh.sae.inputs.neighbours import adjacency

FILES = Path(__file__).parents[1] / "io" / "files"
TABLE = pyfh.read_table(FILES / "q02_areas.csv", area="fips")
LABELS = pd.Index(TABLE.fips)
Y, X = np.divmod(np.arange(36), 6)
QUEEN = 1.0 * (np.maximum(abs(X - X[:, None]), abs(Y - Y[:, None])) == 1)
NAMED = pd.DataFrame(QUEEN, LABELS, LABELS.rename("to"))
LONG = NAMED.stack().rename("z").reset_index()
LISTS = {name: list(LABELS[row > 0]) for name, row in zip(LABELS, QUEEN, strict=True)}
TWO = np.array(json.loads((FILES / "q15_two_nearest.json").read_text())) - 1
NEAREST = np.eye(36)[TWO].sum(axis=1)
DECAYING = QUEEN / np.maximum(np.hypot(X - X[:, None], Y - Y[:, None]), 1) ** 4
DECAYING /= DECAYING.sum(axis=1, keepdims=True)


def sar(source, table=TABLE, area="fips", **options):
    effects = [pyfh.SAR(source, **options)]
    return pyfh.FayHerriot("y ~ x", table, se="se", area=area, effects=effects)


@pytest.mark.parametrize(
    "source",
    [
        *(FILES / name for name in ("q02_adjacency_2010.txt", "q26_adjacency_length.txt")),
        *(FILES / name for name in ("q25_named_matrix.csv", "q27_queen.gal")),
        *(FILES / name for name in ("q21_nb.rds", "q24_matrix.rds")),
        LONG,
        LONG.rename(columns={"z": "w"}),
        LONG.assign(z=LONG.z.map({0: "no", 1: "yes"})),
        LONG[LONG.fips < LONG.to],
        LONG[(LONG.z > 0) | (LONG.fips == LONG.to)][["fips", "to"]].astype({"to": int}),
        NAMED.assign(name=LABELS),
        NAMED.to_dict(),
        NAMED.reset_index().assign(remark="checked"),
        NAMED.reset_index(drop=True),
        NAMED.add_prefix("X").iloc[::-1],
        pd.DataFrame(QUEEN),
        pd.DataFrame(QUEEN).rename(columns=lambda j: f"V{j + 1}"),
        QUEEN.tolist(),
        W(LISTS),
        Graph.from_W(W(LISTS)),
        W({i: list(np.flatnonzero(row)) for i, row in enumerate(QUEEN)}),
    ],
)
def test_every_form_gives_the_queens_neighbours(source):
    np.testing.assert_array_equal(adjacency(source, LABELS).toarray(), QUEEN)


def test_a_gwt_file(tmp_path):
    lines = [f"{a} {b} 1" for a, others in LISTS.items() for b in others]
    (path := tmp_path / "queen.gwt").write_text("\n".join(["0 36 squares fips", *lines]))
    np.testing.assert_array_equal(adjacency(path, LABELS).toarray(), QUEEN)


def test_a_graph_is_matched_by_its_numbers_and_never_by_luck():
    graph, shuffled = FILES / "q27_inla.graph", TABLE.sample(frac=1, random_state=0)
    for model in (sar(graph, shuffled, "row"), sar(graph, shuffled, key="row")):
        assert model.eblup().summary().loc["rho", "mean"] == pytest.approx(0.9587, abs=1e-4)
    with pytest.raises(pyfh.InputError, match="give key="):
        sar(graph, shuffled)
    by_row = W({i: list(np.flatnonzero(row)) for i, row in enumerate(QUEEN)})
    with pytest.raises(pyfh.InputError, match="rows or its areas"):
        sar(by_row, TABLE.assign(number=TABLE.number - 1), "number")
    assert "in the table's order" in str(sar(by_row).eblup())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (LONG[["fips", "to"]], "every area with every other"),
        (LONG.assign(z=np.arange(len(LONG)) + 0.5), "every area with every other"),
        (LONG[LONG.z > 0].assign(z=lambda d: 1 * (d.fips < d.to)), "whether 'z' says"),
        (LONG.assign(z=["?", "?", *LONG.z[2:]]), "07035 have unequal, negative or missing"),
        (NAMED.iloc[1:, 1:], "lack 07035"),
        (pd.DataFrame([LABELS[:2], LABELS[::20], [None, LABELS[3]]]), "blank"),
        (list(LISTS.values()), "table of pairs"),
        (7 * DECAYING, "unequal"),
    ],
)
def test_what_cannot_be_read_right_is_refused(source, message):
    with pytest.raises(pyfh.InputError, match=message):
        sar(source)


def test_a_graph_that_is_cut_short_is_refused(tmp_path):
    lines = (FILES / "q27_queen.gal").read_text().splitlines()
    (path := tmp_path / "short.gal").write_text("\n".join(lines[:-2]))
    with pytest.raises(pyfh.InputError, match="35 areas, and its first line says 36"):
        sar(path)


def test_the_fit_names_islands_and_areas_left_out():
    misspelt = TABLE.replace({"fips": {"07035": "07O35"}})
    printed = str(sar(LISTS, misspelt, subset=True).eblup())
    assert "also name 07035" in printed and "07O35 has no neighbour" in printed


def dense_reml(weights):
    """δ² and ρ, as sae's eblupSFH defines them."""
    design, y = np.column_stack([np.ones(36), TABLE.x]), TABLE.y.to_numpy()

    def deviance(p):
        root = np.eye(36) - np.tanh(p[1]) * weights
        V = np.exp(p[0]) * np.linalg.inv(root.T @ root) + np.diag(TABLE.se**2)
        inverse = np.linalg.inv(V)
        H = design.T @ inverse @ design
        r = y - design @ np.linalg.solve(H, design.T @ inverse @ y)
        return np.linalg.slogdet(V)[1] + np.linalg.slogdet(H)[1] + r @ inverse @ r

    found = minimize(deviance, [0, 0.5]).x
    return np.exp(found[0]), np.tanh(found[1])


@pytest.mark.parametrize(
    ("source", "weights"),
    [
        (NEAREST, NEAREST / 2),
        ({a: list(LABELS[two]) for a, two in zip(LABELS, TWO, strict=True)}, NEAREST / 2),
        (list(zip(LABELS.repeat(2), LABELS[TWO.ravel()], strict=True)), NEAREST / 2),
        (DECAYING, DECAYING),
    ],
)
def test_sar_takes_its_weights_as_given(source, weights, tmp_path):
    fit = sar(source).eblup()
    fit.save(tmp_path / "fit.pyfh")
    for one in (fit, pyfh.load(tmp_path / "fit.pyfh")):
        found = one.summary().loc[["delta2", "rho"], "mean"]
        np.testing.assert_allclose(found, dense_reml(weights), rtol=2e-4)


def test_one_way_weights_are_sampled_as_they_are_integrated():
    drawn, exact = sar(NEAREST).sample(seed=1).estimates(), sar(NEAREST).integrate().estimates()
    assert (abs(drawn.estimate - exact.estimate) < 0.1 * exact.sd).all()
