import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embcli
from tests.support import run, same_bits

VALUES = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
TOKENS = [f"w{row}" for row in range(12)]
TABLE = pa.table({"word": TOKENS, "vector": list(VALUES), "half": [0] * 6 + [1] * 6})


def _parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def _check(folder):
    table = embcli.open_table(folder)
    assert same_bits(table.lookup(["w11", 2]), VALUES[[11, 2]])
    assert same_bits(table.matrix.to_array(), VALUES)
    assert list(table.vocab.tokens) == TOKENS


def test_parts_follow_each_other_in_counting_order(keep):
    files = {f"part-{row}.parquet": _parquet(TABLE[row : row + 1]) for row in range(12)}
    folder = keep({**files, "part-12.parquet": _parquet(TABLE[:0]), "_SUCCESS": b""})
    if not keep.has_listing:
        pytest.skip("this server lists no files")
    _check(folder)


def test_partitions_and_more_files_than_are_held_open(tmp_path, monkeypatch):
    monkeypatch.setattr("embcli.sources.frame_folder._MOST_FILES_HELD_OPEN", 1)
    pq.write_to_dataset(TABLE, tmp_path, ["half"])
    _check(tmp_path)


def test_a_saved_dataset_is_read_without_its_caches(tmp_path):
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow"]
    for name, rows in zip([*names, "cache-1a.arrow"], [TABLE[:5], TABLE[5:], TABLE], strict=True):
        with pa.ipc.new_stream(tmp_path / name, TABLE.schema) as writer:
            writer.write_table(rows, 2)
    state = {"_data_files": [{"filename": name} for name in names]}
    (tmp_path / "state.json").write_text(json.dumps(state))
    _check(tmp_path)
    (tmp_path / names[1]).unlink()
    run("info", tmp_path).fails(names[1])


def test_faults_name_the_file(tmp_path):
    (tmp_path / "t-00000-of-00002.parquet").write_bytes(_parquet(TABLE))
    run("info", tmp_path).fails("lacks one of its parts, 't-00001-of-00002'")
    second = tmp_path / "t-00001-of-00002.parquet"
    second.write_bytes(_parquet(TABLE.drop(["half"])))
    run("info", tmp_path).fails("different columns", "'half'")
    ragged = {"word": ["a", "b"], "vector": [VALUES[0], VALUES[0, :2]], "half": [None, None]}
    second.write_bytes(_parquet(pa.table(ragged)))
    run("lookup", tmp_path, 13).fails(f"{second}, row 1: 'vector' has 2 values")
