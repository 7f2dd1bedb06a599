import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from embcli.analysis import neighbors
from embcli.analysis.neighbors import Search
from embcli.analysis.scores import Prepared, centred, mean_row, scores_against, typical_cosine
from tests.support import ArrayMatrix

METRICS = ["cosine", "dot", "euclidean"]


def awkward_rows(seed, dtype=np.float32):
    """Copies, near copies, multiples, zeros, NaN, infinities and extreme sizes among plain rows."""
    random = np.random.default_rng(seed)
    width = random.choice([1, 2, 7, 33])
    rows = (random.normal(size=(200, width)) + random.choice([0, 1000])).astype(dtype)
    rows[10:40] = rows[3]
    rows[40:70] = rows[3] * (1 + 1e-7 * random.normal(size=(30, width)))
    rows[70:80] = rows[3] * 2.0 ** np.arange(10)[:, None]
    rows[80:83], rows[83, 0], rows[84, 0] = 0, np.nan, -np.inf
    sizes = [1e30, 1e-23, 1e-42, 1e14, 1e-12] + [1e150, 1e-200] * (dtype == np.float64)
    rows[90:120] *= random.choice(sizes, (30, 1)).astype(dtype)
    return random.permutation(rows)


def plain_search(rows, query, k, metric, left_out):
    scores = scores_against(Prepared.of(query[None], metric), Prepared.of(rows, metric)).tolist()
    ranked = sorted(
        (score if metric == "euclidean" else -score, row)
        for row, score in enumerate(scores)
        if not np.isnan(score) and row != left_out
    )
    return [(row, scores[row]) for _, row in ranked[:k]]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(8))
def test_the_search_equals_a_plain_one_for_any_blocks_threads_and_passes(metric, seed, monkeypatch):
    rows = awkward_rows(seed, np.float64 if seed % 3 == 2 else np.float32)
    monkeypatch.setattr("embcli.core.matrix.BLOCK_VALUES", rows.shape[1] * [9, 40, 999][seed % 3])
    monkeypatch.setattr("embcli.core.threads.thread_count", lambda: 1 + seed % 4)
    monkeypatch.setattr(neighbors, "_QUERIES_A_PASS", [4096, 17][seed % 2])
    monkeypatch.setattr(neighbors, "_TIES_KEPT", [0, 1000][seed // 2 % 2])
    matrix, k = ArrayMatrix(rows), [1, 5, 40, 500][seed % 4]
    center = rows[np.abs(rows).max(axis=1) < 1e4].mean(axis=0) if seed > 4 else None
    shifted = centred(rows, center)
    found = Search(matrix, k, metric, center).nearest(shifted[:60], [[row] for row in range(60)])
    for query, (ids, scores) in enumerate(zip(*found, strict=True)):
        answer = list(zip(ids[ids >= 0].tolist(), scores[ids >= 0].tolist(), strict=True))
        assert answer == plain_search(shifted, shifted[query], k, metric, query)


@pytest.mark.parametrize("size", [1, 1e30, 1e-23, 1e-42])
def test_scores_agree_with_exact_fractions_at_any_size(size):
    pair = (np.random.default_rng(0).normal(size=(2, 9)) * size).astype(np.float32)
    a, b = ([Fraction(float(value)) for value in row] for row in pair)
    dot = sum(x * y for x, y in zip(a, b, strict=True))
    expected = {
        "dot": float(dot),
        "cosine": dot / float(sum(x * x for x in a) * sum(y * y for y in b)) ** 0.5,
        "euclidean": float(sum((x - y) ** 2 for x, y in zip(a, b, strict=True))) ** 0.5,
    }
    for metric in METRICS:
        (score,) = Prepared.of(pair[:1], metric).scores(Prepared.of(pair[1:], metric))
        assert score == pytest.approx(expected[metric], rel=1e-13, abs=0)


def test_parallel_rows_tie_and_so_come_by_id():
    rows = np.array([[7, 21], [1, 3], [5, 15], [3, 9], [11, 33]], np.float32)
    found = Search(ArrayMatrix(rows)).nearest(np.array([[0.3, 0.7]]))
    assert found.ids.tolist() == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("metric", METRICS)
def test_identical_rows_take_little_memory(metric):
    rows = np.ones((20_000, 16), np.float32)
    tracemalloc.start()
    found = Search(ArrayMatrix(rows), 3, metric).nearest(rows[:200], [[1]] * 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.ids.tolist() == [[0, 2, 3]] * 200
    assert peak < 300e6


def test_the_mean_leaves_out_rows_that_are_not_finite():
    rows = np.array([[1e308, 2], [np.nan, 50], [1e308, 4], [1, np.inf]])
    assert mean_row(ArrayMatrix(rows)).tolist() == [1e308, 3]


def test_the_typical_cosine_is_the_mean_over_pairs_of_usable_rows():
    rows = np.random.default_rng(0).normal(1, size=(50, 6))
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    with_odd_rows = ArrayMatrix(np.vstack([rows, np.zeros(6), np.full(6, np.nan)]))
    expected = (units @ units.T)[np.triu_indices(50, 1)].mean()
    assert typical_cosine(with_odd_rows) == pytest.approx(expected)
    assert typical_cosine(ArrayMatrix(rows[:1])) is None
