import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pytest

from embcli import EmbcliWarning, open_table
from embcli.analysis import neighbors
from embcli.analysis.neighbors import Search
from embcli.analysis.rough_scores import DOUBLE, SINGLE, RoughScorer, common_point
from embcli.analysis.scores import Prepared, centred, mean_row, typical_cosine
from embcli.commands.build.transfer import transfer
from embcli.commands.info.summary import summarise
from embcli.commands.similarity import close_pairs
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
    scores, tie_breaks = Prepared.of(rows, metric).ranking_scores(Prepared.of(query[None], metric))
    sign = 1 if metric == "euclidean" else -1
    ranked = sorted(
        (sign * score, sign * tie_breaks[row], row)
        for row, score in enumerate(scores.tolist())
        if not np.isnan(score) and row != left_out
    )
    return [(row, scores[row]) for *_, row in ranked[:k]]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(8))
def test_the_search_equals_a_plain_one_for_any_blocks_threads_and_passes(metric, seed, monkeypatch):
    rows = awkward_rows(seed, np.float64 if seed % 3 == 2 else np.float32)
    monkeypatch.setattr("embcli.core.matrix.BLOCK_VALUES", rows.shape[1] * [9, 40, 999][seed % 3])
    monkeypatch.setattr("embcli.core.threads.thread_count", lambda: 1 + seed % 4)
    monkeypatch.setattr(neighbors, "_QUERIES_PER_PASS", [4096, 17][seed % 2])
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


def hard_rows(name, rows=300, width=40):
    """Tables on which plain float32 scores cannot tell the rows apart."""
    random = np.random.default_rng(1)
    values = random.normal(size=(rows, width))
    if name == "long rows":
        values[::50] *= 30
    elif name == "offset":
        values += 10
    elif name == "two clusters":
        values = 0.01 * values + random.choice([100, -100], (rows, 1))
    elif name != "plain":
        values = 100 + 0.01 * values
        if name == "tight with strays":
            values[::9] += (
                random.normal(size=values[::9].shape) * np.geomspace(0.1, 99, 34)[:, None]
            )
            values[5], values[6] = 0, values[7]
    return values.astype(np.float32)


HARD = ["long rows", "offset", "tight", "tight with strays", "two clusters"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", HARD)
def test_rough_scores_stay_within_their_margins_and_the_search_is_exact(name, metric, monkeypatch):
    monkeypatch.setattr("embcli.core.matrix.BLOCK_VALUES", 1000)
    rows = hard_rows(name)
    queries = np.vstack([rows[10:60], -rows[:1], hard_rows("plain", 3)])
    found = Search(ArrayMatrix(rows), 4, metric).nearest(queries)
    for query, ids in zip(queries, found.ids.tolist(), strict=True):
        assert ids == [row for row, _ in plain_search(rows, query, 4, metric, None)]
    origin, prepared = common_point(ArrayMatrix(rows)), Prepared.of(queries[::9], metric)
    for precision in (SINGLE, DOUBLE):
        scorer = RoughScorer(prepared, precision, None, origin)
        rough = scorer.score(rows)
        for query, scores in enumerate(rough.scores.astype(np.float64)):
            exact = Prepared.of(rows, metric).scores(prepared.take([query]))
            for row in np.flatnonzero(np.isfinite(scores))[::3]:
                error = scorer.rough_scale(exact[row])[query] - scores[row] + rough.row_margins[row]
                assert abs(error) <= rough.row_margins[row] + rough.query_margins[query]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", ["plain", "long rows", "offset", "tight", "two clusters"])
def test_few_rows_need_an_exact_score(name, metric):
    class Counting(ArrayMatrix):
        read_again = 0

        def read(self, start, stop):
            return rows[start:stop].copy()

        def rows(self, ids):
            self.read_again += len(ids)
            return super().rows(ids)

    rows = hard_rows(name, 5000, 300)
    matrix = Counting(rows)
    Search(matrix, 10, metric).nearest(rows[1:2])
    assert matrix.read_again < 100


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(6))
def test_close_pairs_equal_a_plain_comparison_of_all_pairs(metric, seed, monkeypatch):
    rows = awkward_rows(seed, [np.float32, np.float64][seed % 2])
    rows = hard_rows("tight with strays") if seed == 4 else rows
    monkeypatch.setattr("embcli.core.matrix.BLOCK_VALUES", rows.shape[1] * [40, 70, 999][seed % 3])
    monkeypatch.setattr(close_pairs, "_QUERIES_PER_PASS", [2048, 17][seed // 2 % 2])
    monkeypatch.setattr(close_pairs, "_PAIRS_PER_PASS", [190, 700, 10**6][seed % 3])
    center = np.full(rows.shape[1], 0.1) if seed == 0 else None
    prepared = Prepared.of(centred(rows, center), metric)
    scores = np.array([prepared.scores(prepared.take([row])) for row in range(len(rows))])
    sign = -1 if metric == "euclidean" else 1
    # A score that some pair has exactly, so that the boundary is tested.
    threshold = sign * np.quantile(sign * scores[np.isfinite(scores)], 0.85, method="lower")
    first, second = np.nonzero(np.triu(sign * scores >= sign * threshold, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EmbcliWarning)
        parts = list(close_pairs.close_pairs(ArrayMatrix(rows), metric, threshold, center))
    found = close_pairs.ClosePairs.joined(parts)
    assert len(first) > 1000
    assert (found.first.tolist(), found.second.tolist()) == (first.tolist(), second.tolist())
    assert found.scores.tolist() == scores[first, second].tolist()
    assert max(len(part.first) for part in parts) <= max(close_pairs._PAIRS_PER_PASS, len(rows))


@pytest.mark.parametrize("size", [1e200, 1e-200, 4e307])
@pytest.mark.parametrize("metric", METRICS)
def test_rows_rank_rightly_where_their_scores_pass_the_range_of_float64(metric, size):
    plain = np.random.default_rng(0).uniform(-4, 4, size=(30, 9))
    found, expected = (
        Search(ArrayMatrix(rows), 30, metric).nearest(rows[:3]) for rows in (plain * size, plain)
    )
    assert found.ids.tolist() == expected.ids.tolist()


@pytest.mark.parametrize("size", [1e200, 1e-200, 4e307])
@pytest.mark.parametrize("unknown", ["random", "mean"])
def test_the_rows_of_unknown_tokens_scale_with_the_pretrained_ones(unknown, size):
    fresh = open_table(np.full((4, 2), 0.5), vocab=["a", "b", "nan", "new"])
    pretrained = open_table(size * np.array([[3, 4], [3, 4], [np.nan, 1]]), vocab=["a", "b", "nan"])
    row = transfer(fresh, pretrained, unknown, rescale=True)[0].lookup(3)
    assert row / size == pytest.approx([3, 4] if unknown == "mean" else [0.5 * 12.5**0.5] * 2)


def test_products_that_overflow_can_still_cancel():
    left, right = np.array([[1e200, 1e200, 3]]), np.array([[2.0**400, -(2.0**400), 0]])
    assert Prepared.of(left, "dot").scores(Prepared.of(right, "dot")).tolist() == [0]


@pytest.mark.parametrize("exponent", [665, -665, 1020])
def test_statistics_scale_with_the_values(exponent, monkeypatch):
    monkeypatch.setattr("embcli.core.matrix.BLOCK_VALUES", 30)
    plain = np.random.default_rng(0).uniform(0, 1, size=(40, 3)) * np.linspace(0, 8, 40)[:, None]
    norms = np.linalg.norm(plain, axis=1)
    expected = [plain.min(), plain.max(), plain.mean(), plain.std()]
    expected += [norms.min(), np.median(norms), norms.mean(), norms.max()]
    summary = summarise(ArrayMatrix(np.ldexp(plain, exponent)))
    assert np.ldexp(summary[:8], -exponent) == pytest.approx(expected, rel=1e-12)
