"""Each code finds the rows it was planted in and no others, and a fresh table gets no warning."""

import itertools

import numpy as np
import pytest

from embcli import open_table
from embcli.commands.shared.audit import audit, chance, repeats
from embcli.core import matrix
from embcli.core.contents import Padding
from embcli.core.matrix import CastMatrix
from embcli.core.table import Origin, Table
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.nn.build import draw_blocks
from tests.commands.check.support import VERIFIED_IN_GPT2
from tests.support import ArrayMatrix

DTYPES = ("float32", "float16", "bfloat16")
INITS = ("normal", "uniform", "xavier", "transformer")


def clean(rows=600, dim=64, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dim), np.float32)


def words(count):
    return [f"w{index}" for index in range(count)]


def table_of(values, tokens=(), padding=None, dtype=None, **vocab):
    values = ArrayMatrix(np.asarray(values, getattr(values, "dtype", np.float32)))
    return Table(
        CastMatrix(values, dtype) if dtype else values,
        Vocab(TokenList(tokens), **vocab),
        Padding(padding, "a test"),
    )


def found(*args, **options):
    return {each.code: each.ids.tolist() for each in audit(table_of(*args, **options)).findings}


def only(table):
    (finding,) = audit(table).findings
    return finding


def with_clump(ids, rows=2000):
    """Rows share an offset, as in a model with a tied head, and the clump lies near it."""
    values = clean(rows) + 1
    values[ids] = 1.1 + 0.02 * clean(len(ids), seed=1)
    return values


@pytest.mark.parametrize("dtype", DTYPES)
class TestPlanted:
    def test_non_finite(self, dtype):
        values = clean()
        values[3, 5], values[599, 0], values[40], values[41] = np.nan, -np.inf, np.inf, np.inf
        assert found(values, dtype=dtype) == {"non-finite": [3, 40, 41, 599]}

    def test_zero_rows(self, dtype):
        values = clean()
        values[[0, 7, 8]], values[9] = 0, -0.0
        values[300] *= 1e-5
        assert found(values, padding=0, dtype=dtype) == {"zero-rows": [7, 8, 9, 300]}

    def test_duplicate_rows(self, dtype):
        values = clean()
        values[20, 0] = 0.0
        values[[500, 30]], values[10] = values[20], values[400]
        values[30, 0] = -0.0
        values[77], values[78] = -values[20], values[20, ::-1]  # the same norm, but other values
        finding = only(table_of(values, dtype=dtype))
        assert (finding.code, finding.ids.tolist()) == ("duplicate-rows", [10, 20, 30, 400, 500])
        groups = [group.tolist() for group in finding.details["groups"].each()]
        assert groups == [[10, 400], [20, 30, 500]]

    def test_norm_outliers(self, dtype):
        values = clean()
        values[[5, 90, 91]] *= np.array([[5], [1000], [0.05]], np.float32)
        finding = only(table_of(values, dtype=dtype))
        assert (finding.code, finding.ids.tolist()) == ("norm-outliers", [5, 90, 91])
        assert finding.details["outliers"].ids.tolist() == [90, 91, 5]

    def test_dead_columns(self, dtype):
        values = clean()
        values[:, 2], values[:, 63] = 0, 0.5
        values[:, 9] *= 1e-6
        values[0] = 0
        assert found(values, padding=0, dtype=dtype) == {"dead-columns": [2, 9, 63]}

    def test_a_clump_with_no_names(self, dtype):
        ids = list(range(100, 1100, 40))
        finding = only(table_of(with_clump(ids), words(2000), dtype=dtype))
        assert (finding.code, finding.ids.tolist()) == ("undertrained", ids)
        assert finding.details["reference_kind"] == "clump"


@pytest.mark.parametrize("name", ["[unused{}]", "<|reserved_special_token_{}|>", "madeupword{:04}"])
def test_undertrained_keeps_reference_and_special_rows_apart(name):
    values, tokens = with_clump([1, 2, 3, 4, 5, 6, 50, 900]), words(2000)
    tokens[1:6] = [name.format(index) for index in range(5)]
    finding = only(table_of(values, tokens, special_ids=frozenset({0, 6})))
    details = finding.details
    assert (finding.code, finding.ids.tolist()) == ("undertrained", [50, 900])
    assert sorted(details["reference"].ids) == [1, 2, 3, 4, 5]
    assert details["special"].ids.tolist() == [6]
    distances = np.linalg.norm(values - values[1:6].mean(axis=0), axis=1)
    expected = np.sort(distances[[50, 900]]) / np.median(distances)
    assert details["candidates"].values == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("rows", "dim"), [(20, 8), (200, 16), (2000, 64)])
@pytest.mark.parametrize("added", [2, 5])
def test_rows_that_resizing_put_at_the_mean_are_candidates(rows, dim, added):
    """As resize_token_embeddings does it: with 1e-9 of the other rows' covariance."""
    values = clean(rows, dim) + 1
    new = values.mean(axis=0) + 1e-9**0.5 * clean(added, dim, seed=1)
    assert found(np.vstack([values, new])) == {"undertrained": list(range(rows, rows + added))}


def test_special_tokens_alone_are_a_note():
    tokens = words(2000)
    tokens[1:3] = "[unused0]", "[unused1]"
    finding = only(table_of(with_clump([1, 2, 3]), tokens, special_ids=frozenset({3})))
    assert (finding.severity, finding.count) == ("note", 0)
    assert finding.details["special"].ids.tolist() == [3]


def test_a_clump_is_found_when_the_unused_rows_are_elsewhere():
    ids = list(range(10, 22))
    assert found(with_clump(ids), words(1990))["undertrained"] == ids


def test_short_rows_are_no_candidates_unless_they_are_as_short_as_the_unused():
    """As in an untied table: unused rows keep their small start, and common words are short."""
    values = clean(2000, 512)
    values[:20] *= 0.45
    values[[700, *range(1980, 2000)]] *= 0.05
    assert found(values, words(1980))["undertrained"] == [700]


def test_a_position_table_has_no_undertrained_rows():
    table = Table(ArrayMatrix(with_clump(range(12))), origin=Origin("t", role="position"))
    assert audit(table).findings == []


def test_faults_in_the_vocabulary():
    tokens = words(603)
    tokens[5] = tokens[80] = tokens[81] = "again"
    tokens[9] = tokens[11] = tokens[601] = None
    assert found(clean(), tokens) == {
        "tokens-beyond-table": [600, 602],
        "duplicate-tokens": [5, 80, 81],
        "rows-without-token": [9, 11],
    }
    assert found(clean(), words(597)) == {"rows-without-token": [597, 598, 599]}


def test_a_row_with_no_token_may_be_short_but_not_long():
    values = clean()
    values[[5, 598, 599]] *= np.array([[0.05], [0.05], [20]], np.float32)
    assert found(values, words(598))["norm-outliers"] == [5, 599]


def test_padding_notes():
    assert found(clean(), words(600), 2, end_id=2) == {
        "padding-not-zero": [2],
        "padding-is-eos": [2],
    }


def test_many_faults_do_not_hide_or_echo_each_other():
    values = with_clump(range(100, 115))
    values[1], values[2], values[3], values[:, 7] = np.nan, 0, values[4], 0
    values[5] *= 1e30
    assert found(values) == {
        "non-finite": [1],
        "zero-rows": [2],
        "duplicate-rows": [3, 4],
        "norm-outliers": [5],
        "dead-columns": [7],
        "undertrained": list(range(100, 115)),
    }


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[1, 2, 3]], {}),
        ([[1], [2], [3]], {}),
        ([[0, 0]] * 3, {"zero-rows": [0, 1, 2]}),
        ([[np.nan]], {"non-finite": [0]}),
        ([[1, 0], [0, 1], [1, 0]], {"duplicate-rows": [0, 2]}),
        ([[1.5], [0], [1.5], [3]], {"zero-rows": [1], "duplicate-rows": [0, 2]}),
        ([[1, 2]] * 40, {"duplicate-rows": list(range(40))}),
        (np.eye(50, dtype=np.float32), {}),
    ],
)
def test_small_tables(values, expected):
    assert found(values) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_float64_is_as_sound_as_any(scale):
    values = clean().astype(np.float64) * scale
    values[3] = values[4]
    assert found(values) == {"duplicate-rows": [3, 4]}


@pytest.mark.parametrize("dim", [8192, 20_001])
def test_a_wide_duplicate_alone_in_its_block(dim):
    values = clean(matrix.block_rows(dim) + 1, dim)
    values[-1] = values[0]
    assert found(values) == {"duplicate-rows": [0, len(values) - 1]}


def test_the_block_size_changes_nothing(monkeypatch):
    values = with_clump(range(50, 70))
    values[1], values[2], values[3] = np.inf, 0, values[1999]

    def everything():
        result = audit(table_of(values))
        scores = result.findings[-1].details["candidates"].values.tolist()
        findings = [(each.code, each.ids.tolist()) for each in result.findings]
        return findings, scores, result.value_stats.value_range, result.value_stats.norms.tobytes()

    expected = everything()
    monkeypatch.setattr(matrix, "BLOCK_VALUES", 200)
    assert everything() == expected


@pytest.mark.parametrize("dim", [1, 2, 5, 8, 64])
@pytest.mark.parametrize("rows", [1, 2, 3, 5, 9, 40, 1000, 100_000])
def test_a_fresh_table_gets_no_warning(rows, dim):
    named = [f"[unused{row}]" if row % 9 == 1 else f"w{row}" for row in range(rows)]
    vocabularies = itertools.cycle([(), named, words(rows - 1), (), words(rows - 3)])
    cases = list(itertools.product(range(3 if rows < 100 else 1), INITS, DTYPES))
    for seed, init, dtype in cases[:: 5 if rows * dim > 400_000 else 1]:
        values = np.concatenate(list(draw_blocks((rows, dim), seed, init))).reshape(rows, dim)
        assert set(found(values, next(vocabularies), dtype=dtype)) <= {"rows-without-token"}


def test_bfloat16_saved_as_float32_gets_no_warning():
    assert found(CastMatrix(ArrayMatrix(clean(20_000, 2)), "bfloat16").to_array()) == {}


def test_chance_allows_more_to_narrow_tables():
    lows, highs = zip(*(chance.ratio_range(1000, dim) for dim in (1, 8, 64, 768)), strict=True)
    assert list(lows) == sorted(lows)
    assert list(highs) == sorted(highs, reverse=True)
    norms = np.linalg.norm(clean(1000, 768), axis=1)
    assert 0.8 < lows[-1] < norms.min() / np.median(norms)


def test_gpt2_candidates_hold_the_verified_tokens(hub_model):
    finding = only(open_table(hub_model("openai-community/gpt2")))
    assert set(finding.ids) >= VERIFIED_IN_GPT2
    assert finding.count <= 100


@pytest.mark.parametrize("init", INITS)
def test_a_wide_random_table_has_no_candidates(init):
    """Only a wide table may get the highest threshold."""
    values = np.concatenate(list(draw_blocks((3000, 768), 0, init))).reshape(3000, 768)
    assert found(values, words(2999)) == {"rows-without-token": [2999]}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("least_factor", [-2, 0.5])
def test_rows_on_one_line_are_collapsed(dtype, least_factor):
    factors = np.linspace(least_factor, 2, 600, dtype=np.float32)[:, None]
    assert "collapsed" in found(factors * clean(1, seed=1) + 0.01 * clean(), dtype=dtype)


def test_a_shared_direction_is_not_collapse():
    assert found(clean() + 4) == {}  # a mean cosine of 0.94


def test_equal_rows_are_found_across_chunks(monkeypatch):
    monkeypatch.setattr(repeats, "_CHUNK", 1)
    values = clean()
    values[[3, 599]] = values[[300, 0]]
    assert found(values) == {"duplicate-rows": [0, 3, 300, 599]}
