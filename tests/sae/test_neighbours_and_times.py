import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pyfh
from pyfh.sae.core.sparse import Form, compute
from pyfh.sae.inputs.neighbours import adjacency
from pyfh.sae.inputs.times import steps
from tests.sae.panels import NAMES, PAIRS, PANEL, SIDE, TABLE, panel, spatial

LABELS = pd.Index(NAMES)
MATRIX = np.zeros((len(NAMES), len(NAMES)))
MATRIX[LABELS.get_indexer(PAIRS["from"]), LABELS.get_indexer(PAIRS["to"])] = 1
MATRIX += MATRIX.T
BOTH_WAYS = pd.concat([PAIRS, PAIRS.set_axis(["to", "from"], axis=1)], ignore_index=True)
SHUFFLED = np.random.default_rng(0).permutation(NAMES)


def squares():
    def shape(k, name):
        y, x = divmod(k, SIDE)
        ring = [[x, y], [x + 1, y], [x + 1, y + 1], [x, y + 1], [x, y]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        return {"type": "Feature", "properties": {"code": name}, "geometry": geometry}

    return {"type": "FeatureCollection", "features": list(map(shape, range(99), NAMES))}


@pytest.mark.parametrize(
    "source",
    [
        PAIRS,
        BOTH_WAYS,
        BOTH_WAYS.assign(weight=1 / BOTH_WAYS.groupby("from")["to"].transform("size")),
        PAIRS.astype(int),
        PAIRS.assign(name="a county", length=0.5)[["name", "from", "length", "to"]],
        PAIRS.to_numpy(),
        [*PAIRS.itertuples(index=False), (NAMES[0], NAMES[0]), (NAMES[1], None)],
        BOTH_WAYS.groupby("from")["to"].agg(list).to_dict(),
        MATRIX,
        sparse.csr_matrix(MATRIX / MATRIX.sum(axis=1, keepdims=True)),
        sparse.triu(sparse.coo_array(MATRIX)),
        pd.DataFrame(MATRIX, NAMES, NAMES).loc[SHUFFLED],
    ],
)
def test_every_form_of_neighbours_gives_one_graph(source):
    np.testing.assert_array_equal(adjacency(source, LABELS).toarray(), MATRIX)


def test_neighbours_from_files(tmp_path):
    PAIRS.to_csv(tmp_path / "pairs.csv", index=False)
    np.testing.assert_array_equal(adjacency(tmp_path / "pairs.csv", LABELS).toarray(), MATRIX)
    PAIRS.to_csv(tmp_path / "bare.csv", index=False, header=False)
    with pytest.raises(pyfh.InputError, match="row of names"):
        adjacency(tmp_path / "bare.csv", LABELS)
    with pytest.raises(pyfh.InputError, match="header"):
        adjacency(pd.DataFrame([("b", "c")], columns=["a", "b"]), pd.Index(list("abc")))
    (tmp_path / "map.geojson").write_text(json.dumps(squares()))
    y, x = np.divmod(np.arange(len(NAMES)), SIDE)
    queen = np.maximum(abs(x - x[:, None]), abs(y - y[:, None])) == 1
    for source in (squares(), tmp_path / "map.geojson"):
        np.testing.assert_array_equal(adjacency(source, LABELS).toarray(), queen)
    np.testing.assert_array_equal(adjacency(squares(), LABELS[5:]).toarray(), queen[5:, 5:])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([*PAIRS.to_numpy(), ("01001", "Atlantis"), ("Mu", "01002")], "Mu|Atlantis"),
        ({"01001": ["01002"], "Atlantis": []}, "Atlantis"),
        (PAIRS.assign(weight=PAIRS.index), "unequal"),
        (MATRIX * np.arange(len(NAMES)), "unequal"),
        (sparse.csr_array(MATRIX[1:, 1:]), "24 × 24"),
        (PAIRS.assign(third=PAIRS["to"]), "two columns"),
        ([("01001", "01001")], "No two"),
        (3, "table of pairs"),
        (squares() | {"features": squares()["features"][1:]}, "01001"),
    ],
)
def test_bad_neighbours_are_named(source, message):
    with pytest.raises(pyfh.InputError, match=message):
        spatial(source)


def test_every_unknown_name_is_listed_at_once():
    with pytest.raises(pyfh.InputError, match="Atlantis and Mu"):
        spatial([("Atlantis", "01001"), ("01002", "Mu")])


def test_a_subset_keeps_the_pairs_within_the_table():
    np.testing.assert_array_equal(
        adjacency(PAIRS, LABELS[3:], subset=True).toarray(), MATRIX[3:, 3:]
    )


def test_the_order_of_the_rows_changes_nothing():
    for make, data in ((spatial, TABLE), (panel, PANEL)):
        shuffled = data.sample(frac=1, random_state=1)
        ours, theirs = (make(data=x).integrate().estimates() for x in (data, shuffled))
        assert list(theirs.index.get_level_values(0)) == list(shuffled["area"])
        pd.testing.assert_frame_equal(theirs.loc[ours.index], ours, rtol=2e-3)


@pytest.mark.parametrize(
    "times",
    [
        [2015, 2012, 2013],
        [2025, 2010, 2015],
        ["2015", "2012", "2013"],
        [2020.0, 2019.25, 2019.5],
        ["2020Q1", "2019 Q2", "2019-q3"],
        ["2020-02", "2019-11", "2019-12"],
        ["2022-2026", "2019–2023", "2020-24"],
        ["2002/03", "1999/00", "2000/01"],
        pd.to_datetime(["2020-04-30", "2020-01-31", "2020-02-29"]),
        pd.to_datetime(["2020-01-22", "2020-01-01", "2020-01-08"]),
        pd.PeriodIndex(["2020Q1", "2019Q2", "2019Q3"], freq="Q"),
    ],
)
def test_times_fall_on_their_grid(times):
    assert steps(pd.Index(times), "time").tolist() == [3, 0, 1]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([201911, 201912, 202001], "pack"),
        ([2019.4, 2020.1, 2020.2], "pack"),
        (["spring", "summer"], "in order"),
        ([2019, 2020, 20211], "grid"),
        (["2019", "2019.0"], "several ways"),
        ([2019], "one time"),
    ],
)
def test_unclear_times_are_refused(times, message):
    with pytest.raises(pyfh.InputError, match=message):
        steps(pd.Index(times), "time")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 90), st.integers(0, 3), st.integers(0, 3), st.floats(0.01, 0.3))
def test_the_sparse_factor_against_dense_algebra(nodes, held, p, density):
    rng, held = np.random.default_rng(nodes), min(held, nodes - 1)
    size, free = nodes + held + p + 1, np.r_[:nodes, nodes + held : nodes + held + p]
    rows = rng.normal(size=(nodes + 9, size))
    rows[:, :nodes] *= rng.random((nodes + 9, nodes)) < density
    rows[:, nodes : nodes + held] = 0
    base, term = rows.T @ rows, np.diag(1.0 * (np.arange(size) < nodes))
    constraints = rng.normal(size=(held, size)) * ~np.isin(
        np.arange(size), range(nodes, nodes + held)
    )
    base[nodes : nodes + held] += constraints
    base[:, nodes : nodes + held] += constraints.T
    form = Form([sparse.coo_array(base)], [sparse.coo_array(term)], held, p + 1)
    factor, matrix = form.factor(), base + 3 * term
    *determinants, least = compute(factor, np.array([[1.0, 2, 3]]))[:, 2]
    inverse = np.linalg.inv(matrix[:-1, :-1])
    mean = -inverse @ matrix[:-1, -1]
    assert sum(determinants) == pytest.approx(np.linalg.slogdet(matrix[:-1, :-1])[1], abs=1e-7)
    assert least == pytest.approx(matrix[-1, -1] + matrix[-1, :-1] @ mean, abs=1e-6)

    def applied(method, *arguments):
        vectors = np.repeat(np.eye(size)[:, :, None], 4, axis=2)
        for x in vectors:
            method(x, *arguments)
        return vectors[:, :, 2].T

    root = applied(factor.colour, False)
    np.testing.assert_allclose(applied(factor.pull_back), root.T, atol=1e-9)
    root = root[form.position[free]]
    np.testing.assert_allclose(root @ root.T, inverse[np.ix_(free, free)], atol=1e-7)
    np.testing.assert_allclose(
        applied(factor.colour)[form.position[free], -1], mean[free], atol=1e-7
    )
    factor.invert()
    where = np.nonzero(matrix[:-1, :-1])
    np.testing.assert_allclose(factor.entries[form.locate(*where), 2], inverse[where], atol=1e-7)
