import io
import json

import numpy as np
import pytest
import torch

from tests.support import SAMPLES, TINY, imported_by, run, same_bits, save_table


def fresh(rows, dim, padding_idx=None, seed=0):
    torch.manual_seed(seed)
    return torch.nn.Embedding(rows, dim, padding_idx).weight.detach()


def rows_of(*args, **options):
    return run("lookup", *args, "--format", "json", **options).json()


def vectors_of(*args, **options):
    return np.array([row["vector"] for row in rows_of(*args, **options)], dtype=np.float32)


def test_the_rows_are_torchs_bit_for_bit():
    vectors = vectors_of(TINY, 0, 1, 2, 3, 1, "--dim", 5)
    assert same_bits(vectors, fresh(4, 5, 0)[[0, 1, 2, 3, 1]])
    assert not vectors[0].any()
    assert vectors[1, :2] == pytest.approx([-1.5551, -0.3414], abs=5e-5)


def test_a_size_alone_gives_the_same_vectors_and_no_tokens():
    arguments = ("random:4", 0, 1, 2, 3, 1, "--dim", 5, "--padding-idx", 0)
    assert same_bits(vectors_of(*arguments), vectors_of(TINY, 0, 1, 2, 3, 1, "--dim", 5))
    assert {row["token"] for row in rows_of(*arguments)} == {None}


@pytest.mark.parametrize(
    ("rows", "dim"), [(1, 1), (3, 5), (2, 8), (17, 1), (30011, 77), (4096, 512)]
)
def test_a_fresh_table_of_any_size_equals_one_draw_by_torch(rows, dim):
    result = run("show-table", f"random:{rows}", "--dim", dim, "--seed", 7, "--format", "npy")
    assert same_bits(np.load(io.BytesIO(result.ok().stdout)), fresh(rows, dim, seed=7))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_cast_table_is_drawn_in_float32_first(dtype):
    expected = fresh(4, 8, 0).to(getattr(torch, dtype)).double().numpy()
    vectors = [row["vector"] for row in rows_of(TINY, 0, 1, 2, 3, "--dtype", dtype)]
    assert same_bits(vectors, expected.astype("float64" if dtype == "float64" else "float32"))


def test_a_random_seed_is_printed_and_repeats_the_table():
    first = run("lookup", TINY, 1, "--seed", "random").ok()
    assert run("lookup", TINY, 1, "--seed", first.err.split()[-1]).out == first.out


def test_tsv_has_the_promised_columns():
    header, row = run("lookup", TINY, "cat", "--dim", 2).tsv()
    assert header == ["seq", "pos", "id", "token", "d0", "d1"]
    assert row[:4] == ["0", "0", "2", "cat"]
    assert same_bits(row[4:], fresh(4, 2, 0)[2])


def test_pad_fills_a_ragged_batch():
    rows = rows_of(TINY, "--pad", stdin=(SAMPLES / "batch.txt").read_bytes())
    assert [row["id"] for row in rows] == [1, 2, 3, 1, 2, 3, 0, 0, 1, 0, 0, 0]
    assert [(row["seq"], row["pos"]) for row in rows[4:8]] == [(1, 0), (1, 1), (1, 2), (1, 3)]


def test_pad_without_a_padding_row_names_the_option():
    run("lookup", "random:4", "[[1, 2], [3]]", "--pad").fails("--padding-idx")


@pytest.mark.parametrize("mode", ["mean", "sum", "max"])
@pytest.mark.parametrize("extra", [[], ["--pad"]])
def test_pooling_equals_embedding_bag(tmp_path, mode, extra):
    weight = -fresh(6, 3).abs()  # All negative, so a padding zero would win a wrong max.
    source = save_table(tmp_path / "t.safetensors", weight.numpy(), padding_idx=2)
    bag = torch.nn.EmbeddingBag.from_pretrained(weight, mode=mode, padding_idx=2)
    expected = bag(torch.tensor([[1, 2, 3, 3], [4, 2, 2, 2], [2, 2, 2, 2]]))
    pooled = vectors_of(source, "[[1, 2, 3, 3], [4], [2]]", "--pool", mode, *extra)
    np.testing.assert_allclose(pooled, expected, rtol=1e-6)


def test_pooled_rows_keep_the_columns_and_count_their_items():
    assert run("lookup", TINY, 1, 2, "--pool", "sum").tsv()[1][:4] == ["0", "", "", ""]
    assert rows_of(TINY, 1, 0, 2, "--pool", "sum")[0]["count"] == 2


def test_npy_has_the_shape_that_torch_gives(tmp_path):
    run("lookup", TINY, 0, 1, 2, 3, 1, "--dim", 5, "-o", tmp_path / "out.npy").ok()
    assert same_bits(np.load(tmp_path / "out.npy"), fresh(4, 5, 0)[torch.tensor([[0, 1, 2, 3, 1]])])
    run("lookup", TINY, "[[1, 2], [3]]", "--format", "npy").fails("--pad")
    pooled = run("lookup", TINY, "[[1, 2], [3]]", "--format", "npy", "--pool", "max").ok()
    assert np.load(io.BytesIO(pooled.stdout)).shape == (2, 8)


def test_a_stored_padding_row_is_shown_as_it_is(tmp_path):
    source = save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4], [5, 6]], padding_idx=0)
    assert vectors_of(source, 0).tolist() == [[1, 2]]
    assert "(padding, not zero)" in run("lookup", source, 0, "--format", "table").out


@pytest.mark.parametrize(
    ("tokens", "option", "zero_row"),
    [
        ("a\n[PAD]\nb\n", [], 1),
        ("a\nb\n<Pad>\n", [], 2),
        ("a\nb\nc\n", [], None),
        ("<pad>\nb\nc\n", ["--padding-idx", "none"], None),
        ("<pad>\nb\nc\n", ["--padding-idx", "-1"], 2),
    ],
)
def test_where_the_padding_row_comes_from(write, tokens, option, zero_row):
    assert same_bits(vectors_of(write("v.txt", tokens), 0, 1, 2, *option), fresh(3, 8, zero_row))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--padding-idx", "4"], "0 to 3"),
        (["--padding-idx", "-5"], "0 to 3"),
        (["--dim", "0"], "at least 1"),
        (["--dim", "1_0"], "not a whole number"),
        (["--dim", "1000000000"], "limit on rows x width"),
        (["--seed", "-1"], "at least 0"),
        (["--tensor", "token"], "no effect"),
        (["--vocab-format", "lines"], "no effect"),
        (["--allow-partial"], "no effect"),
        (["--source-format", "excel"], "safetensors"),
        (["--format", "json", "--precision", "2"], "no effect"),
        (["--format", "json", "--no-header"], "no effect"),
    ],
)
def test_bad_options_are_named(arguments, message):
    run("lookup", TINY, 1, *arguments).fails(message)


@pytest.mark.parametrize("option", [["--dim", "2"], ["--seed", "0"], ["--encoding", "latin-1"]])
def test_options_for_a_fresh_table_are_refused_on_a_stored_one(tmp_path, option):
    source = save_table(tmp_path / "t.safetensors", [[1, 2]])
    run("lookup", source, 0, *option).fails(option[0], "no effect")


@pytest.mark.parametrize("source", ["random:0", "random:", "random:x", "random:-3"])
def test_random_needs_a_number_of_rows(source):
    run("lookup", source, 0).fails("random:100")


def test_a_missing_file_suggests_a_close_name():
    run("lookup", SAMPLES / "tiny.tx", 0).fails("no such file", "tiny.txt?")


def test_a_second_lookup_comes_from_the_cache_without_torch(cache_dir):
    assert "torch" in imported_by("lookup", TINY, 1)
    assert "torch" not in imported_by("lookup", TINY, 1)
    assert "torch" in imported_by("lookup", TINY, 1, "--no-cache")


def test_jsonl_is_an_object_a_line():
    lines = run("lookup", TINY, 1, 2, "--format", "jsonl").ok().out.splitlines()
    assert [json.loads(line) for line in lines] == rows_of(TINY, 1, 2)
    assert list(json.loads(lines[0])) == ["seq", "pos", "id", "token", "vector"]
