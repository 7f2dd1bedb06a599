import numpy as np
import pytest

from tests.support import TINY, run, save_table


@pytest.fixture
def source(tmp_path):
    values = [[3, 4, 0], [0, 0, 1], [np.nan, 0, 0], [0, 2, 0], [0, 0, -1]]
    return save_table(tmp_path / "t.safetensors", values, ["sing", "king", "b", "ingot"])


def ids(*args):
    return [row["id"] for row in run("show-table", *args, "--format", "json").json()]


def test_every_row_with_its_token(source):
    header, *rows = run("show-table", source).tsv()
    assert header == ["id", "token", "d0", "d1", "d2"]
    assert rows[0] == ["0", "sing", "3.0", "4.0", "0.0"]
    assert [row[1] for row in rows] == ["sing", "king", "b", "ingot", ""]
    last = run("show-table", source, "--format", "json").json()[-1]
    assert last == {"id": 4, "token": None, "vector": [0, 0, -1]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--rows", "0:2,4"], [0, 1, 4]),
        (["--rows", "3,1"], [3, 1]),
        (["--rows", "-2:"], [3, 4]),
        (["--rows", "3:99"], [3, 4]),
        (["--rows", "::2"], [0, 2, 4]),
        (["--match", "ing"], [0, 1, 3]),
        (["--match", "ing$", "--rows", "1:"], [1]),
        (["--match", "zz"], []),
        (["--sort", "token"], [2, 3, 1, 0, 4]),
        (["--sort", "norm"], [1, 4, 3, 0, 2]),
        (["--sort", "norm", "--match", "ing", "--reverse", "--limit", "2"], [0, 3]),
        (["--sort", "id", "--rows", "3,1"], [1, 3]),
        (["--reverse"], [4, 3, 2, 1, 0]),
        (["--limit", "0"], []),
    ],
)
def test_choosing_and_ordering_rows(source, options, expected):
    assert ids(source, *options) == expected


def test_columns_keep_their_names_and_the_norm_is_the_whole_rows(source):
    header, first, *_ = run("show-table", source, "--columns", "1:3", "--norm").tsv()
    assert header == ["id", "token", "norm", "d1", "d2"]
    assert first == ["0", "sing", "5.0", "4.0", "0.0"]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1e-23, "float32"),
        (3e38, "float32"),
        (300, "float16"),
        (1e200, "float64"),
        (1e-200, "float64"),
    ],
)
def test_norms_neither_overflow_nor_vanish(tmp_path, value, dtype):
    source = save_table(tmp_path / "t.safetensors", np.full((1, 4), value, dtype))
    (row,) = run("show-table", source, "--norm", "--format", "json").json()
    assert row["norm"] == pytest.approx(2 * value, rel=1e-6, abs=0)


def test_match_sees_the_readable_form(write):
    assert ids(write("vocab.json", '{"king": 0, "Ġking": 1}'), "--match", "^ k") == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rows", "9"], "0 to 3"),
        (["--rows", "2:1"], "empty"),
        (["--rows", "1-3"], "0:10,42"),
        (["--columns", "8"], "0 to 7"),
        (["--match", "["], "regular expression"),
        (["--heatmap", "--format", "csv"], "no effect"),
    ],
)
def test_bad_selections_are_named(options, message):
    run("show-table", TINY, *options).fails(message)


def test_match_needs_tokens():
    run("show-table", "random:3", "--match", "a").fails("--vocab")


def test_a_range_is_either_empty_or_out_of_range():
    run("show-table", TINY, "--rows", "4").fails("4 is out of range", "0 to 3")
    run("show-table", TINY, "--rows", "2:2").fails("2:2 is empty", "stops before its end")
