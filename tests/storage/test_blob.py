import os
import shutil
import subprocess
import time

import numpy as np
import pytest

import embcli
from embcli.core.tokens import TokenList
from embcli.storage.blob import MemoryBlob
from embcli.storage.dense import read_records
from embcli.storage.packed_tokens import TokenPacker
from tests.support import EMBCLI, save_table


@pytest.mark.parametrize("count", [0, 1, 2, 50, 5000])
def test_records_come_back_in_the_order_asked(count):
    random = np.random.default_rng(count)
    data = random.bytes(3_000_000)
    offsets = random.integers(0, len(data) - 12, count)
    records = read_records(MemoryBlob(data, "data"), offsets, 12)
    assert [record.tobytes() for record in records] == [
        data[start : start + 12] for start in offsets
    ]


def test_a_source_cut_short_while_it_is_open_is_an_error(tmp_path):
    path = save_table(tmp_path / "t.safetensors", np.ones((100, 100), np.float32))
    table = embcli.open_table(path)
    os.truncate(path, 2000)
    with pytest.raises(embcli.EmbcliError, match="cut short while"):
        table.lookup(99)


def test_reading_needs_no_positioned_read(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    monkeypatch.delattr(os, "pread", raising=False)
    path = save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4]], ["a", "b"])
    assert embcli.open_table(path).lookup(["b", "a"]).tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize("repeats", [1, 3000])  # few questions are answered on disk, many in memory
def test_packed_tokens_answer_as_a_list_does(repeats):
    # "plumless" and "buckeroo" have the same CRC-32.
    tokens = [None, "a", "", "plumless", None, "a", "猫\udcff", "buckeroo", None]
    packed, plain = TokenPacker().add_all(tokens).tokens("test"), TokenList(tokens)
    ids, words = (
        [8, -1, 0, 3, 9, 6, 2, 1] * repeats,
        ["a", "", "buckeroo", "猫\udcff", "b"] * repeats,
    )
    assert packed.at(ids) == plain.at(ids)
    assert packed.find(words) == plain.find(words) == [(1, 5), (2,), (7,), (6,), ()] * repeats
    assert list(packed) == tokens
    assert packed.at(range(7, 11)) == ["buckeroo", None, None, None]


@pytest.mark.parametrize("read", [lambda table: table.lookup(1), lambda table: table.to_torch()])
def test_a_source_rewritten_while_it_is_open_is_an_error(tmp_path, read):
    path = save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4]])
    os.utime(path, (0, 0))  # The clock may not have ticked by the time of the rewrite.
    table = embcli.open_table(path)
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(embcli.EmbcliError, match="changed while"):
        read(table)


@pytest.mark.skipif(os.name != "posix", reason="an open file cannot be replaced")
def test_a_source_replaced_by_a_rename_is_read_to_the_end(tmp_path):
    path = save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4]])
    table = embcli.open_table(path)
    save_table(path, [[5, 6], [7, 8]])
    assert table.lookup([1]).tolist() == [[3, 4]]


@pytest.mark.skipif(os.name != "posix", reason="only POSIX keeps a change time")
@pytest.mark.parametrize("first", [None, os.rename, os.link])
def test_a_rewrite_that_keeps_the_size_and_the_time_is_an_error(tmp_path, first):
    path = save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4]])
    other = save_table(tmp_path / "other.safetensors", [[5, 6], [7, 8]])
    for file in (path, other):
        os.utime(file, (0, 0))
    table = embcli.open_table(path)
    time.sleep(0.03)  # for the clock to tick
    if first:
        first(path, path := tmp_path / "moved")
        assert table.lookup(0).tolist() == [1, 2]
        time.sleep(0.03)
    shutil.copy2(other, path)
    with pytest.raises(embcli.EmbcliError, match="changed while"):
        table.lookup(1)


@pytest.mark.skipif(os.name != "posix", reason="only POSIX keeps a change time")
def test_show_table_stops_when_cp_rewrites_its_file(tmp_path):
    path, other = (
        save_table(tmp_path / f"{n}.safetensors", np.full((200_000, 16), n, "f")) for n in (1, 2)
    )
    for file in (path, other):
        os.utime(file, (0, 0))
    command = [*EMBCLI, "show-table", path, "--format", "tsv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1)  # It now waits, because the pipe is full.
        subprocess.run(["cp", "-p", other, path], check=True)
        out, err = process.communicate()
    assert process.returncode == 2
    # cp empties the file first, and the command may meet it in that state.
    assert any(b"was %s while it was being read" % how in err for how in (b"changed", b"cut short"))
    assert b"\t2.0" not in out


@pytest.mark.parametrize("tokens", [[], ["a"], [*"abc" * 1500], [f"w{n}" for n in range(5000)]])
def test_one_token_is_found_however_the_hashes_are_spread(tokens):
    packer = TokenPacker().add_all(tokens)
    for wanted in [*tokens[::401], *tokens[-3:], "", "absent"]:
        expected = tuple(place for place, token in enumerate(tokens) if token == wanted)
        assert packer.tokens("a test").find([wanted]) == [expected]
