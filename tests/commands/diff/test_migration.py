"""Two exports of the same items, against a plain computation in numpy."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embcli
from embcli.analysis.diff import overlap
from tests.commands.support import assert_pickles_as_its_values, assert_same_as_command
from tests.support import run
from tests.tiny_models import values

ROWS = 600
OLD = values(ROWS, 24) + values(12, 24, seed=1)[np.arange(ROWS) % 12] + 0.5
NEW = OLD + values(ROWS, 24, seed=2) / 2


def units(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def nearest(queries, rows):
    scores = units(np.float64(queries)) @ units(np.float64(rows)).T
    np.fill_diagonal(scores, -2)
    return np.argsort(-scores)[:, :10]


def shares(before, after):
    return np.array([len({*one} & {*other}) / 10 for one, other in zip(before, after, strict=True)])


def exact_overlaps(a, b):
    return shares(*(nearest(rows - rows.mean(0), rows - rows.mean(0)) for rows in (a, b)))


def exact_recall(a, b):
    return shares(nearest(a, a), nearest(b, a)).mean()


@pytest.fixture
def export(tmp_path):
    def write(name, vectors, seed=None, keys=None):
        order = np.arange(ROWS) if seed is None else np.random.default_rng(seed).permutation(ROWS)
        columns = {
            "id": 1000 + 7 * (order if keys is None else keys),
            "features": list(np.float32(vectors)[order]),
            "title": [f"Title {row % 599}" for row in order],
        }
        pq.write_table(pa.table(columns), tmp_path / name)
        return tmp_path / name

    return write


@pytest.mark.parametrize("few_rows", [0, ROWS])
def test_a_small_export_is_compared_exactly(export, monkeypatch, few_rows):
    monkeypatch.setattr(overlap, "_FEW_ROWS", few_rows)
    paths = export("old.parquet", OLD), export("new.parquet", NEW, seed=1)
    result, expected = embcli.diff(*paths), exact_overlaps(OLD, NEW)
    assert (result.same_space, result.neighbor_overlap_margin) == (True, 0)
    assert result.neighbor_overlap == pytest.approx(expected.mean())
    assert result.cross_recall == pytest.approx(exact_recall(OLD, NEW))
    assert result.mean_cosine == pytest.approx((units(OLD) * units(NEW)).sum(axis=1).mean())
    rows = result.neighbors_changed
    assert [row.overlap for row in rows] == sorted(expected)[:10]
    assert [(row.token, row.title, row.overlap) for row in rows] == [
        (str(1000 + 7 * row.id_a), f"Title {row.id_a % 599}", expected[row.id_a]) for row in rows
    ]
    assert rows[0].title in run("diff", *paths).out
    assert_same_as_command(result, "diff", *paths)
    assert_pickles_as_its_values(result)


def test_estimates_are_seeded_and_within_their_margin(monkeypatch):
    monkeypatch.setattr(overlap, "_MOST_QUERIES", 60)
    results = [embcli.diff(OLD, NEW, seed=seed) for seed in (0, 1, 2, 3, 0)]
    exact = exact_overlaps(OLD, NEW).mean(), exact_recall(OLD, NEW)
    for each in results:
        assert abs(each.neighbor_overlap - exact[0]) <= each.neighbor_overlap_margin < 0.12
        assert abs(each.cross_recall - exact[1]) <= each.cross_recall_margin < 0.12
    assert results[0].to_json() == results[-1].to_json() != results[1].to_json()


def test_a_broken_item_is_listed_though_the_sample_misses_it(monkeypatch):
    monkeypatch.setattr(overlap, "_MOST_QUERIES", 5)
    new = OLD + values(ROWS, 24, seed=2) / 100
    new[123], new[321] = 0, -OLD[321]
    result = embcli.diff(OLD, new)
    assert [(row.id, row.overlap) for row in result.neighbors_changed[:2]] == [(123, 0), (321, 0)]
    assert (result.sampling.queries, result.neighbor_overlap > 0.9) == (5, True)


def test_kept_neighbours_do_not_mean_that_new_queries_work():
    turned = OLD @ np.linalg.qr(values(24, 24, seed=3))[0]
    for new in (turned, OLD + 5 * values(24, seed=4)):
        result = embcli.diff(OLD, new)
        assert result.neighbor_overlap > 0.99
        assert result.cross_recall == pytest.approx(exact_recall(OLD, new), abs=1e-3)
        assert result.cross_recall < 0.3


def test_another_width_has_no_cross_recall():
    result = embcli.diff(OLD, OLD[:, :20])
    assert result.neighbor_overlap == pytest.approx(exact_overlaps(OLD, OLD[:, :20]).mean())
    assert (result.cross_recall, result.mean_cosine) == (None, None)


def test_the_gate(export):
    paths = export("old.parquet", OLD), export("new.parquet", NEW, seed=1)
    exact = exact_overlaps(OLD, NEW).mean()
    assert "Passed: the overlap is" in run("diff", *paths, "--min-overlap", exact - 0.001).ok().out
    assert run("diff", *paths, "--min-overlap", exact + 0.001).code == 1
    assert run("diff", *paths, "--min-overlap", 0, "--min-cosine", 0.999).code == 1
    assert embcli.diff(OLD, OLD, min_overlap=1).passed
    one_row = embcli.diff(OLD, NEW, min_overlap=0, rows=5)
    assert one_row.neighbor_overlap == exact_overlaps(OLD, NEW)[5]
    with pytest.raises(embcli.EmbcliError, match="too few"):
        embcli.diff(OLD[:2], OLD[:2], min_overlap=0.5)


def test_copies_in_another_order_keep_their_neighbours(export):
    copies = OLD[np.arange(ROWS) // 4]
    paths = export("old.parquet", copies), export("new.parquet", copies, seed=1)
    assert embcli.diff(*paths, min_overlap=1).passed


def test_rows_are_joined_by_key(export):
    old = export("old.parquet", OLD)
    reordered = embcli.diff(old, export("reordered.parquet", OLD, seed=1))
    assert (reordered.identical, "Each key kept its vector" in str(reordered)) == (ROWS, True)
    mixed_up = embcli.diff(old, export("mixed.parquet", OLD, keys=np.arange(ROWS)[::-1]))
    assert (mixed_up.equal, "only the keys moved" in str(mixed_up)) == (False, True)


@pytest.mark.parametrize("new", [OLD * 0.9, OLD + 0.3])
def test_items_get_no_advice_about_training(export, new):
    text = run("diff", export("old.parquet", OLD), export("new.parquet", new)).out
    verdict = text.rpartition("\n\n")[2]
    assert "differ" in verdict
    assert not [word for word in ("token", "head", "train", "decay", "drift") if word in verdict]
