"""Vectors as stores, APIs, Spark and pandas export them: their layouts, keys and IDs."""

import base64
import json
import pickle
import struct
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embcli
from tests.formats.frames.test_data_frames import WRITERS
from tests.formats.text_reading import read, refusal
from tests.support import run

KEYS, ROWS = ["a", "b", "c"], [[0.5, 0.0, 1.0], [0.0, -2.0, 0.0], [3.0, 0.25, 4.0]]
PAIRS = list(zip(KEYS, ROWS, strict=True))
ANSWERS = [{"object": "embedding", "index": at, "embedding": ROWS[at]} for at in (1, 2, 0)]
TOPICS = [{"topic": "x"}, None, {"topic": "y"}]
CHROMA = {
    "ids": KEYS,
    "embeddings": ROWS,
    "documents": ["one", "two", "three"],
    "uris": None,
    "included": ["embeddings", "documents", "metadatas"],
    "metadatas": TOPICS,
}
SPARK = [
    {"type": 1, "size": None, "indices": None, "values": ROWS[0]},
    {"type": 0, "size": 3, "indices": [1], "values": [-2.0]},
    {"type": 0, "size": 3, "indices": [0, 1, 2], "values": ROWS[2]},
]
KEYED = {
    "chroma": CHROMA,
    "chroma query": {"ids": [KEYS], "embeddings": [ROWS], "distances": [[0.1, 0.2, 0.3]]},
    "dictionary": dict(PAIRS),
    "wrapped dictionary": {"dim": 3, "vectors": dict(PAIRS)},
    "llama-index": {
        "embedding_dict": dict(PAIRS),
        "text_id_to_ref_doc_id": dict.fromkeys(KEYS, "d"),
    },
    "pinecone fetch": {"vectors": {k: {"id": k, "values": v} for k, v in PAIRS}, "namespace": ""},
    "pinecone query": {"matches": [{"id": k, "score": 0.5, "values": v} for k, v in PAIRS]},
    "qdrant": {"result": {"points": [{"id": k, "payload": {}, "vector": v} for k, v in PAIRS]}},
    "qdrant named": [{"id": k, "vector": {"text": v}} for k, v in PAIRS],
    "weaviate": {
        "data": {"Get": {"Doc": [{"_additional": {"id": k, "vector": v}} for k, v in PAIRS]}}
    },
    "elasticsearch": {
        "hits": {"hits": [{"_index": "i", "_id": k, "_source": {"v": v}} for k, v in PAIRS]}
    },
    "cohere": {"id": "request", "texts": KEYS, "embeddings": {"float": ROWS}},
    "lists": {"words": KEYS, "vectors": ROWS},
    "vocabulary": {"vocab": {"c": 2, "a": 0, "b": 1}, "matrix": ROWS},
    "pairs": PAIRS,
    "spread": [[k, *v] for k, v in PAIRS],
    "spark": [{"word": k, "features": v} for k, v in zip(KEYS, SPARK, strict=True)],
}
BARE = {
    "openai": {"object": "list", "data": ANSWERS, "usage": {"total_tokens": 3}},
    "openai data": ANSWERS,
    "gemini": {"embeddings": [{"values": v} for v in ROWS]},
    "vertex": {
        "predictions": [{"embeddings": {"values": v, "statistics": {"n": 1}}} for v in ROWS]
    },
    "ollama": {"model": "m", "embeddings": ROWS},
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", [*KEYED, *BARE])
def test_json_gives_its_vectors_however_they_are_nested(name, indent):
    found = read(json.dumps((KEYED | BARE)[name], indent=indent))
    assert (found.values.tolist(), found.tokens) == (ROWS, KEYS if name in KEYED else [])


def test_the_lines_of_a_batch_api_are_keyed_by_custom_id():
    def line(key, row):
        body = {"data": [{"index": 0, "embedding": row}]}
        return json.dumps({"id": f"request-{key}", "custom_id": key, "response": {"body": body}})

    found = read("\n".join(line(*pair) for pair in PAIRS))
    assert (found.values.tolist(), found.tokens) == (ROWS, KEYS)


def test_vectors_after_a_long_list_of_words_and_words_named_like_columns():
    words = [f"word{row}" for row in range(5000)]
    assert read(json.dumps({"vocab": words, "w": [[0.5, 1]] * 5000})).values.shape == (5000, 2)
    words = ["vector", "model", "data", "embedding"]
    assert read(json.dumps(dict.fromkeys(words, (1, 2)))).tokens == words


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ({"data": [{"index": 0, "embedding": "AAAAPwAAgD8="}]}, "'embedding'"),
        ({"words": KEYS[:2], "vectors": ROWS}, "'words' does not have one entry"),
        ({"words": KEYS, "vectors": ["0.5 1.5"] * 3}, "'vectors'"),
        ({"words": KEYS, "vectors": [ROWS] * 3}, "'vectors'"),
        ({"words": KEYS, "input": ROWS, "output": ROWS}, "'input' and 'output'"),
        ([{"word": "a", "v": {"indices": [7], "values": [0.5]}}], "sparse"),
        ([{"word": "a", "v": SPARK[1] | {"indices": [3]}}], "sparse"),
        ([{"word": "a", "blob": "AAAAPwAAgD8="}], "'blob'"),
        ("word,v\na,AAAAPwAAgD8=\nb,AAAAPwAAgD8=\n", "'v'"),
        ('word,v\na,"(3,[1],[0.5])"\nb,"(3,[0,2],[0.5,1.5])"\n', "'v'"),
        ("word,dim,value\na,0,0.5\na,1,1.5\n", "'dim'"),
        ({"words": KEYS, "vectors": [0.5] * 6}, "'vectors'"),
        ({"words": KEYS, "x": ROWS[0], "y": ROWS[1]}, "'y'"),
        ([{"word": key, "p": {"x": 0.5, "y": 1.5}} for key in KEYS], "'p'"),
        ([{"word": key, "e0": "0.5", "e1": "1.5"} for key in KEYS], "'e0'"),
        ([{"word": "a", "n": 1, "m": 2}] * 120 + [{"word": "b", "v": [0.5, 1]}], "'v'"),
        ('{"a": [0.5, 1], "a": [2.5, 3], "b": [1.5, 2]}', "a word twice"),
        ("a 0.5,1.0\nb 2.5,3.0\n", "seems to hold vectors"),
        ("a 1:0.5 2:1.0\nb 1:2.5 2:3.0\n", "seems to hold vectors"),
    ],
    ids=range(19),
)
def test_vectors_that_cannot_be_read_are_refused_by_name(content, fault):
    assert fault in refusal(content if isinstance(content, str) else json.dumps(content))


def _saved(tmp_path, writer, name="frame", **columns):
    if writer == "csv":
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
    else:
        WRITERS[writer](pa.table(columns), tmp_path / name)
    return tmp_path / name


def _table(path, **options):
    table = embcli.open_table(path, **options)
    return table.matrix.to_array().tolist(), list(table.vocab.tokens)


@pytest.mark.parametrize("writer", ["parquet", "feather", "arrow-stream"])
@pytest.mark.parametrize(
    "vectors",
    [
        SPARK,
        [{"model": "m", "inner": {"values": row}} for row in ROWS],
        pa.array(ROWS, pa.list_view(pa.float32())),
        pa.LargeListViewArray.from_arrays([6, 3, 0], [3, 3, 3], np.ravel(ROWS[::-1])),
    ],
    ids=["spark", "struct", "list view", "reversed views"],
)
def test_arrow_vectors_in_other_types(tmp_path, writer, vectors):
    path = _saved(tmp_path, writer, word=KEYS, x=vectors)
    assert _table(path) == (ROWS, KEYS)
    assert embcli.open_table(path).lookup(["b"]).tolist() == ROWS[1:2]


@pytest.mark.parametrize(
    "column",
    [
        [struct.pack("3f", *row) for row in ROWS],
        pa.array([struct.pack("3f", *row) for row in ROWS], pa.binary(12)),
        list(map(str, ROWS)),
        [list(map(str, row)) for row in ROWS],
        [[row, row] for row in ROWS],
        [[True, False]] * 3,
        pa.array([[(1, 0.5)]] * 3, pa.map_(pa.int32(), pa.float32())),
        [{"indices": [1], "values": [0.5]}] * 3,
        [{"x": 0.5, "y": 1.5}] * 3,
        [struct.pack("3f", *row).hex() for row in ROWS],
    ],
    ids=range(10),
)
def test_a_column_that_cannot_be_read_never_gives_random_rows(tmp_path, column):
    path = _saved(tmp_path, "parquet", word=KEYS, data=column)
    run("show-table", path).fails("'data")
    assert list(embcli.open_table(np.ones((3, 2)), vocab=path).vocab.tokens) == KEYS


@pytest.mark.parametrize("writer", ["feather", "arrow-stream"])
def test_any_column_that_pyarrow_reads_is_metadata(tmp_path, writer):
    kinds = pa.array([0, 1, 0], pa.int8())
    columns = {
        "runs": pa.RunEndEncodedArray.from_arrays([2, 3], ["x", "y"]),
        "sparse": pa.UnionArray.from_sparse(kinds, [pa.array([1, 2, 3]), pa.array(KEYS)]),
        "dense": pa.UnionArray.from_dense(
            kinds, pa.array([0, 0, 1], pa.int32()), [pa.array([1, 3]), pa.array(["b"])]
        ),
        "views": pa.array([{"s": key * 20} for key in KEYS], pa.struct([("s", pa.string_view())])),
        "lists": pa.array([["p"], None, ["q", "r"]], pa.list_view(pa.string_view())),
        "map": pa.array([[("k", key)] for key in KEYS], pa.map_(pa.string(), pa.string_view())),
    }
    path = _saved(tmp_path, writer, **columns, word=KEYS, vector=ROWS)
    run("convert", path, "-o", tmp_path / "out.parquet").ok()
    for source in (path, tmp_path / "out.parquet"):
        last = run("lookup", source, "c", "--format", "json").json()[0]
        expected = ["y", "3", "3", json.dumps({"s": "c" * 20}), ["q", "r"], ROWS[2]]
        assert [last[name] for name in [*list(columns)[:5], "vector"]] == expected


EVERY_WRITER = pytest.mark.parametrize("writer", ["parquet", "arrow-file", "jsonl", "csv"])


@EVERY_WRITER
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("id", [1000, 1007, 1014]),
        ("ID", [1, 2, 3]),
        ("doc_id", KEYS),
        ("movieId", [7, 2**62 + 1, 9]),
    ],
)
def test_diff_joins_rows_by_their_key(tmp_path, writer, name, keys):
    def saved(file, keys, rows):
        return _saved(tmp_path, writer, file, kind=["x", "x", "y"], **{name: keys}, features=rows)

    old = saved("old", keys, ROWS)
    assert _table(old) == (ROWS, list(map(str, keys)))
    assert run("diff", old, saved("swapped", keys[::-1], ROWS)).code == 1
    assert (
        run("diff", old, saved("sorted", keys[::-1], ROWS[::-1]), "--format", "json").json()[
            "changed"
        ]
        == 0
    )


@EVERY_WRITER
def test_ids_are_obeyed_and_never_confused_with_positions(tmp_path, writer):
    moved = _saved(tmp_path, writer, "moved", id=[2, 0, 1], title=KEYS, features=ROWS)
    assert _table(moved) == ([ROWS[1], ROWS[2], ROWS[0]], ["b", "c", "a"])
    run("show-table", moved, "--metadata", "-", stdin="n\nx\ny\nz\n").fails("--id-column none")
    keyed = _saved(tmp_path, writer, "keyed", id=[1, 2, 1000], features=ROWS)
    run("lookup", keyed, 1).fails("--tokens", "--ids")
    for given, row in (([1000], 2), ([1, "--tokens"], 0), ([1, "--ids"], 1), ([0], 0)):
        assert run("lookup", keyed, *given, "--format", "json").json()[0]["vector"] == ROWS[row]
    named = _saved(tmp_path, writer, "named", id=[1, 2, 3], title=KEYS, features=ROWS)
    run("lookup", named, 1).fails("--token-column id", "--ids")
    shown = run(
        "show-table", named, "--metadata", "-", "--fields", "n", stdin="id,n\n3,z\n1,x\n2,y\n"
    )
    assert shown.tsv()[1:] == [["x"], ["y"], ["z"]]


@EVERY_WRITER
def test_a_key_is_unique_and_there_is_one(tmp_path, writer):
    late = [f"k{row}" for row in range(300)] + ["k0"]
    assert _table(_saved(tmp_path, writer, label=late, features=[[0.5, 1.0]] * 301))[1] == []
    path = _saved(tmp_path, writer, user_id=[5, 6, 7], item_id=[9, 8, 4], features=ROWS)
    run("info", path).fails("'user_id' and 'item_id'", "--token-column user_id")
    assert _table(path, token_column="none") == (ROWS, [])


def test_diff_never_goes_by_position_where_the_rows_have_keys(tmp_path):
    path = _saved(tmp_path, "parquet", "two", sku=KEYS, title=list("xyz"), features=ROWS)
    run("diff", path, path).fails("--token-column sku")
    assert run("diff", path, path, "--by", "id").code == 0
    whole = _saved(tmp_path, "parquet", "whole", id=[0, 1, 2], features=ROWS)
    part = _saved(tmp_path, "parquet", "part", id=[0, 2], features=ROWS[::2])
    counts = run("diff", whole, part, "--format", "json").json()
    assert (counts["changed"], counts["removed"]) == (0, 1)


def test_ids_in_many_row_groups_are_checked_as_they_are_read(tmp_path):
    ids = np.arange(100)
    ids[[50, 60]] = 60, 50
    table = pa.table({"id": ids, "vector": [[float(row), 1.0] for row in ids]})
    pq.write_table(table, tmp_path / "frame", row_group_size=2)
    run("lookup", tmp_path / "frame", 50).fails("--id-column id")
    assert _table(tmp_path / "frame", id_column="id")[0][50] == [50, 1]


@pytest.mark.parametrize(
    "keys", [["00317", "00420", "00001"], ["6221000000000000281", "6221000000000000282", "7"]]
)
def test_keys_that_look_like_numbers_are_tokens_as_written(keys):
    frame = pd.DataFrame(ROWS, keys)
    texts = [frame.to_csv(), frame.to_csv(index_label="id"), frame.add_prefix("e").to_csv()]
    texts += [frame.to_csv(index_label=name) for name in ("node", "item_id")]
    texts += [frame.to_csv(header=False, sep=gap) for gap in " ,\t"]
    for found in map(read, texts):
        assert (found.values.tolist(), found.tokens) == (ROWS, keys)


def test_a_named_index_or_a_uuid_is_the_key(tmp_path):
    frame = pd.DataFrame({"features": ROWS}, pd.RangeIndex(1000, 1021, 7, name="id"))
    frame.to_parquet(tmp_path / "frame")
    assert _table(tmp_path / "frame") == (ROWS, ["1000", "1007", "1014"])
    keys = [uuid.UUID(int=row + 1) for row in range(3)]
    path = _saved(tmp_path, "feather", id=pa.array([key.bytes for key in keys], pa.uuid()), v=ROWS)
    assert _table(path) == (ROWS, list(map(str, keys)))


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_csv])
@pytest.mark.parametrize("index", [pd.RangeIndex(3, 6), pd.Index([3, 4, 5])])
def test_a_pandas_index_gives_the_ids_of_a_vocabulary(tmp_path, write, index):
    def tokens(rows):
        return list(embcli.open_table(np.ones((rows, 2)), vocab=tmp_path / "map").vocab.tokens)

    write(pd.DataFrame({"item_id": KEYS, "size": [9, 9, 4]}, index), tmp_path / "map")
    assert (tokens(6), tokens(3)) == ([None] * 3 + KEYS, KEYS)
    write(pd.DataFrame({"item": KEYS}, [2, 0, 1]), tmp_path / "map")
    with pytest.raises(embcli.EmbcliError, match="out of order"):
        tokens(3)


def test_the_other_columns_of_a_sheet_and_of_a_partition_are_metadata(tmp_path):
    path = _saved(tmp_path, "csv", word=KEYS, version=["3.10", "3.1", ""], n=[1, 2, 3], v=ROWS)
    run("convert", path, "-o", tmp_path / "out.parquet").ok()
    kept = pq.read_table(tmp_path / "out.parquet", columns=["version", "n"]).to_pydict()
    assert kept == {"version": ["3.10", "3.1", None], "n": [1, 2, 3]}
    table = pa.table({"word": KEYS, "v": ROWS, "part": ["x y", "x y", "z"]})
    pq.write_to_dataset(table, tmp_path / "folder", ["part"])
    assert run("show-table", tmp_path / "folder", "--fields", "part").tsv()[1:] == [["x y"]] * 2 + [
        ["z"]
    ]


def test_what_came_from_a_store_can_go_back_as_json_lines(tmp_path):
    points = [{"id": 70 + at, "payload": {"n": [at]}, "vector": row} for at, row in enumerate(ROWS)]
    for name, document in (("qdrant", {"result": {"points": points}}), ("chroma", CHROMA)):
        (tmp_path / name).write_text(json.dumps(document))
        run("convert", tmp_path / name, "-o", tmp_path / f"{name}.jsonl").ok()
        result = run("diff", tmp_path / name, tmp_path / f"{name}.jsonl")
        assert (result.code, "IDs follow" in result.err) == (0, False)
    lines = (tmp_path / "qdrant.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [point | {"token": str(point["id"])} for point in points]
    first = json.loads((tmp_path / "chroma.jsonl").read_text().splitlines()[0])
    assert first == {"id": "a", "token": "a", "document": "one", "topic": "x", "vector": ROWS[0]}


@pytest.mark.parametrize(
    "form", ["/c/en/%s", "en_%s", "%s_NOUN", "ENTITY/%s", "<http://x.org/r/%s>"]
)
def test_a_word_suggests_its_marked_token(form):
    words = [f"/c/de/wort{row}" for row in range(3000)] + [form % f"w{row}" for row in range(500)]
    text = "".join(f"{word} 0.5 1\n" for word in [*words, form % "mug"])
    run("lookup", "-", "mug", stdin=text).fails(f"Did you mean '{form % 'mug'}'")


def test_what_people_and_programs_change_in_an_export():
    assert read("id,d0,d1\n1000.0,0.5,1\n1007.0,2,3.5\n").tokens == ["1000", "1007"]
    lines = "".join(json.dumps({"id": key, "embedding": row}) + "\r" for key, row in PAIRS)
    assert read(lines).tokens == read("\n".join(map(json.dumps, PAIRS))).tokens == KEYS
    for text in ("7\t0.5,1.0\n9\t2.5,3.0\n", "id:int64,a,b\n7,0.5,1.5\n9,2.5,3.5\n"):
        assert read(text).tokens == ["7", "9"]
    assert "a header and no rows" in refusal("id,title,d0,d1\n")
    assert "'embeddings'" in refusal(json.dumps({"ids": KEYS, "embeddings": [["0.5", "1"]] * 3}))


@pytest.mark.parametrize("as_items", [list, np.array])
def test_python_obeys_own_ids_as_the_command_does(tmp_path, as_items):
    path = _saved(tmp_path, "parquet", id=[1, 2, 1000], features=ROWS)
    with embcli.open_table(path) as table:
        assert 1000 in table
        assert 999 not in table
        for lookup in (table.lookup, lambda *a, **k: embcli.lookup(table, *a, **k).vectors[...]):
            assert lookup(as_items([1000])).ravel().tolist() == ROWS[2]
            assert lookup(as_items([1]), ids=True).ravel().tolist() == ROWS[1]
            assert lookup(as_items([1]), tokens=True).ravel().tolist() == ROWS[0]
            with pytest.raises(embcli.EmbcliError, match="could be the row at that position"):
                lookup(as_items([1]))


@pytest.mark.parametrize(
    "text",
    [
        '{"1007": [0.5, 1], "1000": [2.5, 3]}',
        "[[1007, [0.5, 1]], [1000, [2.5, 3]]]",
        "1007 0.5 1.5\n1000 2.5 3.0\n",
        "1007\ta cat\t[0.5,1]\n1000\ta dog\t[2.5,3]\n",
        ",0,1\n1007,0.5,1.0\n1000,2.5,3.0\n",
    ],
)
def test_a_key_that_is_a_number_and_no_position_is_found(text):
    found = run("lookup", "-", 1000, "--format", "json", stdin=text).json()
    assert (found[0]["token"], found[0]["vector"]) == ("1000", [2.5, 3])


@pytest.mark.parametrize("header", ["id,embedding", "id,e"])
@pytest.mark.parametrize(
    "cells", [('"{1:0.5,3:2.5}/4"', '"{2:0.5,4:1.5}/4"'), ("AAAAPwAAgD8=", "AAAgQAAAQEA=")]
)
def test_vectors_beside_ids_alone_are_not_taken_for_tokens(header, cells):
    text = f"{header}\n0,{cells[0]}\n1,{cells[1]}\n"
    run("info", "-", stdin=text).fails(f"the column '{header[3:]}'")


def test_an_export_without_its_vectors_says_so():
    run("info", "-", stdin=json.dumps(CHROMA | {"embeddings": None})).fails("'embeddings' is null")


@pytest.mark.parametrize("first", [0, 1])
def test_diff_joins_by_id_when_only_one_file_numbers_its_rows(tmp_path, first):
    ids = [first, first + 1, first + 2]
    whole = _saved(tmp_path, "parquet", "whole", id=ids, title=KEYS, features=ROWS)
    part = _saved(tmp_path, "parquet", "part", id=ids[::2], title=KEYS[::2], features=ROWS[::2])
    for pair, gone in (((whole, part), "removed"), ((part, whole), "added")):
        counts = run("diff", *pair, "--format", "json").json()
        assert (counts["identical"], counts["changed"], counts[gone]) == (2, 0, 1)


def test_diff_refuses_keys_that_disagree_or_repeat(tmp_path):
    def saved(name, **columns):
        return _saved(tmp_path, "parquet", name, **columns, features=ROWS)

    serial = saved("serial", id=[1, 2, 3], title=KEYS)
    run("diff", serial, saved("other", id=[3, 2, 1], title=KEYS)).fails("--token-column id")
    retitled = saved("retitled", id=[1, 2, 3], title=["a", "b", "z"])
    assert run("diff", serial, retitled, "--format", "json").json()["identical"] == 3
    for ids in ([7, 8, 9], KEYS):
        twice = saved("twice", id=[ids[2], ids[0], ids[0]])
        run("diff", saved("once", id=ids), twice).fails("'id' has repeats", "--by id")
        run("diff", twice, saved("sorted", id=[ids[0], ids[0], ids[2]])).fails("'id' has repeats")
        assert run("diff", twice, twice).code == 0


def test_an_array_of_ids_beside_the_vectors_is_their_key(tmp_path):
    old, new = tmp_path / "old.npz", tmp_path / "new.npz"
    np.savez(old, ids=[7, 2**62 + 1, 9], embeddings=ROWS)
    np.savez(new, ids=[9, 2**62 + 1, 7], embeddings=ROWS)
    assert run("lookup", old, 2**62 + 1, "--format", "json").json()[0]["vector"] == ROWS[1]
    assert run("diff", old, new, "--format", "json").json()["changed"] == 2


def test_json_lines_keep_the_name_of_a_stores_field(tmp_path):
    path, out = (
        _saved(tmp_path, "parquet", id=[1, 2, 3], title=KEYS, features=ROWS),
        tmp_path / "o.jsonl",
    )
    run("convert", path, "-o", out).ok()
    assert json.loads(out.read_text().split("\n")[0]) == {"id": 1, "title": "a", "vector": ROWS[0]}
    run("lookup", out, 1).fails("could be the row at that position")


ENCODED = [base64.b64encode(np.float32(row).tobytes()).decode() for row in ROWS]


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{at}\t{cell}\n" for at, cell in enumerate(ENCODED)),
        "".join(f"{key} {cell}\n" for key, cell in zip(KEYS, ENCODED, strict=True)),
        "\n".join(["embedding", *ENCODED]),
        "0\t{1:0.5,3:2}/4\n1\t{2:1}/4\n2\t{1:2,4:0.5}/4\n",
        json.dumps(ENCODED),
        json.dumps(dict(enumerate(map(str, ROWS)))),
    ],
)
def test_vectors_as_text_with_no_header_never_get_random_rows(text):
    run("info", "-", stdin=text).fails("seems to hold vectors as text", "--source-format")


def test_long_words_and_encoded_ids_are_still_tokens():
    ids = [base64.b64encode(uuid.uuid5(uuid.NAMESPACE_URL, key).bytes).decode() for key in KEYS]
    for tokens in (ids, ["internationalisation", "counterrevolutionary", "AAAACCCCGGGGTTTT"]):
        assert run("lookup", "-", tokens[1], stdin="\n".join(tokens)).tsv()[1][2] == "1"


@pytest.mark.parametrize("ids", [[1007, 1000, 1014], KEYS, np.array([7, 9, 8], np.int32)])
def test_the_ids_in_a_pickle_are_its_key(tmp_path, ids):
    path = tmp_path / "items.pkl"
    path.write_bytes(pickle.dumps({"doc_ids": ids, "embeddings": np.array(ROWS)}))
    assert run("lookup", path, ids[1], "--format", "json").json()[0]["vector"] == ROWS[1]
