"""Parquet, Arrow and JSON Lines, written by pandas and pyarrow."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import embcli
from embcli.core.options import OpenOptions
from embcli.sources.files import read_blob
from embcli.storage.blob import MemoryBlob
from tests.support import imported_by, run, same_bits, save_table

TOKENS = ["<pad>", "fig", "yam", "猫", "oat", "rye", "pea"]
VALUES = np.random.default_rng(0).normal(size=(len(TOKENS), 3)).astype(np.float32)


def _stream(table, path, rows):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, rows)


def _json(table, path, **options):
    records = table.to_pylist()
    lines = "".join(f"{json.dumps(record)}\r\n" for record in records)
    path.write_text(json.dumps(records, **options) if options else lines)


WRITERS = {
    "parquet": lambda table, path, rows=3: pq.write_table(table, path, row_group_size=rows),
    "feather": lambda table, path, rows=3: feather.write_feather(table, path, chunksize=rows),
    "arrow-file": lambda table, path, rows=3: feather.write_feather(
        table, path, "uncompressed", chunksize=rows
    ),
    "arrow-stream": lambda table, path, rows=3: _stream(table, path, rows),
    "jsonl": lambda table, path: _json(table, path),
    "json-array": lambda table, path: _json(table, path, indent=2),
}


@pytest.fixture(params=WRITERS)
def save(request, tmp_path):
    def save(**columns):
        WRITERS[request.param](pa.table(columns), tmp_path / "frame")
        return tmp_path / "frame"

    save.kind = request.param
    return save


def _all(path, **options):
    table = embcli.open_table(path, **options)
    return table.matrix.to_array(), list(table.vocab.tokens)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 3)]
)
def test_a_list_column_is_read_by_row_by_block_and_by_scan(save, kind):
    path = save(word=TOKENS, embedding=pa.array(VALUES.tolist(), kind), count=range(7))
    table = embcli.open_table(path)
    assert (table.shape, table.dtype, table.padding_idx) == ((7, 3), "float32", 0)
    assert same_bits(table.lookup([6, "猫", 0, 6, 2]), VALUES[[6, 3, 0, 6, 2]])
    assert same_bits(table.matrix.to_array(), VALUES)
    assert same_bits(table.matrix.for_scanning().read(2, 7), VALUES[2:])
    assert list(table.vocab.tokens) == TOKENS
    assert table.row_metadata.cells("count", np.array([5, 1, 5])) == [5, 1, 5]


def test_numbered_columns_are_put_in_order(save):
    values, tokens = _all(save(e_2=VALUES[:, 2], name=TOKENS, e_0=VALUES[:, 0], e_1=VALUES[:, 1]))
    assert same_bits(values, VALUES)
    assert tokens == TOKENS


def test_several_candidates_need_the_option(save):
    path = save(a=VALUES.tolist(), b=(-VALUES).tolist(), title=TOKENS, genre=list("abcdefg"))
    run("info", path).fails("several sets of vectors: 'a' and 'b'", "--vector-column a")
    assert "--token-column chooses" in run("lookup", path, 1, "--vector-column", "b").ok().err
    values, tokens = _all(path, vector_column="b", token_column="Title")
    assert same_bits(values, -VALUES)
    assert tokens == TOKENS
    run("info", path, "--vector-column", "c").fails("no column 'c'", "'title' and 'genre'")
    run("info", path, "--vector-column", "title").fails("does not hold numbers")
    as_vocab = run("lookup", "random:7", "猫", "--vocab", path, "--token-column", "title")
    assert as_vocab.tsv()[1][2] == "3"


@pytest.mark.parametrize(("choice", "columns"), [("u*", [0, 1]), ("v1, u0", [2, 0]), ("1", [0])])
def test_columns_are_chosen_by_pattern_list_or_number(save, choice, columns):
    path = save(u0=VALUES[:, 0], u1=VALUES[:, 1], v0=-VALUES[:, 2], v1=VALUES[:, 2])
    run("info", path).fails("'u*' and 'v*'")
    assert same_bits(_all(path, vector_column=choice)[0], VALUES[:, columns])


@pytest.mark.parametrize(
    ("fifth", "fault"),
    [
        (None, "is null"),
        ([1.0, None, 2.0], "has a null among its values"),
        ([1.0, 2.0], "has 2 values, where the first row has 3"),
        ([1.0] * 4, "has 4 values"),
    ],
)
def test_a_bad_vector_is_an_error_that_names_its_row(save, fifth, fault):
    vectors = VALUES.tolist()
    vectors[4] = fifth
    path = save(vector=vectors)
    place = "line 5" if save.kind == "jsonl" else "row 4"
    run("lookup", path, 4).fails(f"{place}: 'vector' {fault}")
    run("check", path).fails(f"{place}: 'vector' {fault}")


def test_a_null_among_many_columns_names_its_row_and_column(save):
    path = save(d0=[0.5] * 5, d1=[1.5, 2.5, 3.5, 4.5, None])
    run("show-table", path).fails("line 5" if save.kind == "jsonl" else "row 4", "'d1' is null")


def test_rows_move_to_their_ids_unless_told_not_to(save):
    ids = [2, 0, 1, 6, 5, 4, 3]
    path = save(id=ids, token=TOKENS, vector=VALUES.tolist(), note=list("abcdefg"))
    assert _all(path, id_column="none")[1] == TOKENS
    assert _all(path, id_column="id")[1] == _all(path)[1]
    table = embcli.open_table(path)
    assert same_bits(table.lookup(ids), VALUES)
    assert table.vocab.tokens.at(ids) == TOKENS
    assert table.row_metadata.cells("note", np.array(ids)) == list("abcdefg")
    assert not run("lookup", path, 0, "--id-column", "none").ok().err


def test_ids_with_gaps_can_serve_as_tokens(save):
    path = save(item=[10, 20, 35], vector=VALUES[:3].tolist())
    run("info", path, "--id-column", "item").fails("no row has ID 0", "--token-column item")
    assert run("lookup", path, 35, "--tokens", "--token-column", "item").tsv()[1][2] == "2"


def test_a_frame_without_vectors_is_a_vocabulary_or_an_error(save):
    assert _all(save(token=["yam", "fig"], id=[2, 0]))[1] == ["fig", None, "yam"]
    path = save(movieId=[1, 3], title=["Fig", "Yam"], input_ids=[[1, 2], [3, 4]])
    run("info", path).fails("--vector-column", "--token-column", "--id-column")
    assert _all(path, token_column="title", id_column="movieId")[1] == [None, "Fig", None, "Yam"]


def test_documents_are_metadata_and_not_tokens(save):
    table = embcli.open_table(save(text=["word " * 50, "short"], vector=VALUES[:2].tolist()))
    assert not len(table.vocab)
    assert table.row_metadata.cells("text", np.array([1])) == ["short"]


@pytest.mark.parametrize("writer", ["parquet", "feather", "arrow-file", "arrow-stream"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8"])
def test_other_arrow_types_keep_their_values(tmp_path, writer, dtype):
    values = (VALUES * 10).astype(dtype)
    columns = {
        "nothing": pa.nulls(7),
        "view": pa.array([f"a long text, number {row}" for row in range(7)], pa.string_view()),
        "nested": [{"a": [row], "b": "x"} for row in range(7)],
        "token": pa.array(TOKENS).dictionary_encode(),
        "embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(values),
    }
    WRITERS[writer](pa.table(columns), tmp_path / "frame")
    table = embcli.open_table(tmp_path / "frame")
    assert table.dtype == dtype
    assert np.array_equal(table.lookup(["oat", 1]), values[[4, 1]])
    assert table.row_metadata.cells("view", np.array([4])) == ["a long text, number 4"]
    assert table.row_metadata.cells("nested", np.array([6])) == ['{"a": [6], "b": "x"}']


def test_pandas_index_holds_the_tokens(tmp_path):
    pd.DataFrame(VALUES, TOKENS).rename(columns=str).to_parquet(tmp_path / "frame")
    values, tokens = _all(tmp_path / "frame")
    assert same_bits(values, VALUES)
    assert tokens == TOKENS
    assert "pandas" not in imported_by("lookup", tmp_path / "frame", "fig")


class _CountingBlob(MemoryBlob):
    bytes_read = 0

    def fill(self, buffer, offset):
        self.bytes_read += len(buffer)
        super().fill(buffer, offset)


@pytest.mark.parametrize(
    ("writer", "rows"),
    [("parquet", 200), ("feather", 200), ("arrow-file", 8000), ("arrow-stream", 8000)],
)
def test_a_lookup_reads_a_small_share_of_the_file(tmp_path, writer, rows):
    random = np.random.default_rng(0)
    values = random.normal(size=(8000, 128)).astype(np.float32)
    columns = {
        "token": [f"w{row}" for row in range(8000)],
        "text": [random.bytes(500).hex() for _ in range(8000)],
        "vector": pa.FixedSizeListArray.from_arrays(values.ravel(), 128),
    }
    WRITERS[writer](pa.table(columns), tmp_path / "frame", rows)
    file = _CountingBlob((tmp_path / "frame").read_bytes(), "frame")
    contents = read_blob(file, OpenOptions())
    assert contents.read_vocab(8000).tokens.find(["w7777"]) == [(7777,)]
    assert same_bits(contents.tensors["weight"].open().rows(np.array([7777])), values[[7777]])
    assert file.bytes_read < file.size / 20


def test_a_file_that_is_cut_short_is_an_error(save):
    path = save(token=TOKENS, vector=VALUES.tolist())
    path.write_bytes(path.read_bytes()[:-30])
    run("show-table", path).fails("cut short")


ODD_TOKENS = ["", None, "a\nb", "\udcff", "Ġx", "x", "[PAD]"]
ODD_VALUES = np.vstack([VALUES[:5], [[np.nan, np.inf, -np.inf], [-0.0, 1e-45, 3.4e38]]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["out.jsonl", "out.json", "out.parquet"])
def test_what_embcli_writes_reads_back(tmp_path, name, dtype):
    values = (ODD_VALUES / 3 if dtype == "float64" else ODD_VALUES).astype(dtype)
    source = save_table(tmp_path / "t.safetensors", values, ODD_TOKENS, padding_idx=2)
    command = ["convert"] if name == "out.parquet" else ["show-table", "--norm"]
    run(*command, source, "-o", tmp_path / name).ok()
    table = embcli.open_table(tmp_path / name)
    assert (table.dtype, list(table.vocab.tokens)) == (dtype, ODD_TOKENS)
    assert same_bits(table.matrix.to_array(), values)
    assert table.row_metadata is None
    assert table.padding_idx == (2 if name == "out.parquet" else 6)


def test_one_row_of_a_table_with_no_tokens_reads_back():
    row = run("lookup", "random:9", 4, "--dim", 3000, "--format", "jsonl").ok().out
    back = run("show-table", "-", "--format", "json", stdin=row).json()
    assert back == [{"id": 0, "token": None, "vector": json.loads(row)["vector"]}]


def test_pandas_reads_the_parquet_that_convert_writes(save, tmp_path):
    years = [1990, None, 1992, 1993, 1994, 1995, 1996]
    path = save(word=TOKENS, id=list("abcdefg"), year=years, v=VALUES.tolist())
    run("convert", path, "--rows", "1:4", "-o", tmp_path / "out.parquet").ok()
    assert pq.read_table(tmp_path / "out.parquet").drop(["vector"]).to_pydict() == {
        "id": [0, 1, 2],
        "token": TOKENS[1:4],
        "source_id": ["b", "c", "d"],
        "year": years[1:4],
    }
    assert same_bits(np.stack(pd.read_parquet(tmp_path / "out.parquet")["vector"]), VALUES[1:4])


def test_a_saved_padding_id_follows_its_row(tmp_path):
    source = save_table(tmp_path / "t.safetensors", VALUES, list("abcdefg"), padding_idx=2)
    run("convert", source, "-o", tmp_path / "out.parquet").ok()
    moved = pq.read_table(tmp_path / "out.parquet").take([1, 2, 3, 4, 5, 6, 0])
    pq.write_table(moved, tmp_path / "moved.parquet")
    table = embcli.open_table(tmp_path / "moved.parquet")
    assert table.vocab.token(table.padding_idx) == "c"
    assert embcli.open_table(tmp_path / "moved.parquet", id_column="none").padding_idx is None


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        ('{"vector": [1, "2"]}', "line 2: 'vector' holds '2', which is not a number"),
        ('{"other": 1}', "line 2: 'vector' is missing"),
        ('{"vector": [1, 2]', "line 2: not valid JSON"),
        ('{"vector": [1, 2]}\n[1, 2]', "line 3: not a JSON object"),
    ],
)
def test_bad_json_lines_are_named(second, fault):
    run("info", "-", stdin=f'{{"vector": [0.5, 1]}}\n{second}\n').fails(fault)


@pytest.mark.parametrize("vector", ["[0.5, 1.5]", ["0.5", "1.5"], [[0.5, 1.5]]])
def test_vectors_that_cannot_be_read_never_give_way_to_random_rows(save, vector):
    path = save(token=TOKENS, embedding=[vector] * len(TOKENS))
    run("show-table", path).fails("'embedding' does not hold lists of numbers", "--vocab")
    assert list(embcli.open_table(VALUES, vocab=path).vocab.tokens) == TOKENS


def test_lists_of_whole_numbers_are_offered_as_vectors(save):
    path = save(token=TOKENS, codes=[[row, 1] for row in range(len(TOKENS))])
    run("show-table", path).fails("--vector-column codes")
    assert _all(path, vector_column="codes")[0][2].tolist() == [2, 1]


def test_a_long_document_before_the_first_vector(save):
    path = save(text=["word " * 5000] * len(TOKENS), embedding=VALUES.tolist())
    assert same_bits(_all(path)[0], VALUES)


def test_an_arrow_stream_that_states_a_huge_schema(tmp_path):
    (tmp_path / "frame").write_bytes(b"\xff\xff\xff\xff\xff\xff\xff\x7f" + bytes(100))
    run("info", tmp_path / "frame").fails("past the limit on header size")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "compression": "zstd"},
        {"data_page_version": "2.0", "write_page_checksum": True},
        {"dictionary_pagesize_limit": 2000},
    ],
)
def test_a_few_rows_of_a_large_parquet_column_cost_a_few_pages(tmp_path, monkeypatch, options):
    monkeypatch.setattr("embcli.formats.frames.parquet._LARGE_COLUMN_BYTES", 1)
    random = np.random.default_rng(0)
    texts = [random.bytes(300).hex() if row % 7 else None for row in range(3000)]
    table = pa.table({"vector": [[0.5, 1]] * 3000, "text": texts})
    pq.write_table(table, tmp_path / "frame", data_page_size=100, write_batch_size=50, **options)
    file = _CountingBlob((tmp_path / "frame").read_bytes(), "frame")
    metadata = read_blob(file, OpenOptions()).row_metadata
    for ids in ([2999, 0, 1500], list(range(40, 130)), [2950, 2949, 14], range(3000)):
        file.bytes_read = 0
        assert metadata.cells("text", np.array(ids)) == [texts[row] for row in ids]
        if len(ids) == 3 and options.get("use_dictionary") is False:
            assert file.bytes_read < file.size / 3
