import io
import zipfile

import numpy as np
import pytest

from embcli import EmbcliError, EmbcliWarning, open_table
from embcli.core.options import OpenOptions
from embcli.formats.archives import unpacking, zips
from embcli.formats.arrays import npy, strided
from embcli.storage.blob import MemoryBlob
from embcli.storage.outputs import writing
from tests.formats.damage import cuts_accepted, mutations_refused
from tests.support import imported_by, same_bits, save_table

VALUES = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
WORDS = ["fig", "yam", "", "café", "王"]


def npy_bytes(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def npz_bytes(save=np.savez, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


class CountingBlob(MemoryBlob):
    bytes_read = 0

    def fill(self, buffer, offset):
        self.bytes_read += len(buffer)
        super().fill(buffer, offset)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("descr", ["<f2", "<f4", ">f4", ">f8", "<i2", "|u1"])
def test_every_layout(write, descr, order, version):
    array = np.array(np.abs(VALUES) * 9, dtype=descr, order=order)
    table = open_table(write("a.npy", npy_bytes(array, version)))
    assert table.dtype == array.dtype.name
    assert np.array_equal(table.lookup([4, 0, 4]), array[[4, 0, 4]])
    assert np.array_equal(table.matrix.to_array(), array)
    assert np.array_equal(table.matrix.read(1, 3), array[1:3])


@pytest.mark.parametrize("shape", [(1, 4, 3), (4, 2, 3, 2), (6,), (1, 1), (4, 1)])
def test_column_major_of_any_rank(shape):
    array = np.asfortranarray(np.arange(np.prod(shape), dtype=np.float32).reshape(shape))
    contents = npy.read(MemoryBlob(npy_bytes(array), "a"), OpenOptions())
    assert np.array_equal(contents.tensors["weight"].to_array(), array)


def test_a_large_column_major_array_is_transposed_in_blocks(write, monkeypatch):
    monkeypatch.setattr(strided, "_COPY_BYTES", 24)
    table = open_table(write("a.npy", npy_bytes(np.asfortranarray(VALUES))))
    assert same_bits(table.matrix.to_array(), VALUES)


@pytest.mark.parametrize("order", "CF")
def test_a_lookup_reads_only_its_rows(order):
    file = CountingBlob(npy_bytes(np.ones((50_000, 8), np.float32, order)), "a")
    matrix = npy.read(file, OpenOptions()).tensors["weight"].open()
    assert matrix.rows(np.array([7, 40_000])).sum() == 16
    assert file.bytes_read < 11_000


def test_objects_are_refused_as_a_pickle(write):
    with pytest.raises(EmbcliError, match="pickle"):
        open_table(write("a.npy", npy_bytes(np.array({"fig": None}))))
    with pytest.raises(EmbcliError, match=r"'table' in .* pickle"):
        open_table(write("a.npz", npz_bytes(table=np.array({}))))


def test_untyped_halves_need_to_be_named(write):
    halves = (VALUES.view(np.uint32) >> 16).astype("<u2")
    path = write("a.npy", npy_bytes(halves.view("V2")))
    with pytest.raises(EmbcliError, match='dtype="bfloat16"'):
        open_table(path)
    values = open_table(path, dtype="bfloat16").matrix.to_array()
    assert np.array_equal(values.view(np.uint32), halves.astype(np.uint32) << 16)


def test_a_header_that_claims_too_much(write):
    data = npy_bytes(VALUES).replace(b"(5, 3), }" + b" " * 12, b"(1000000000000, 3), }")
    with pytest.raises(EmbcliError, match=r"need 12,000,000,000,128 bytes, and it has 188"):
        open_table(write("a.npy", data))


def test_a_second_array_is_not_dropped_in_silence(write):
    with pytest.warns(EmbcliWarning, match="188 bytes after the first array"):
        open_table(write("a.npy", npy_bytes(VALUES) * 2))


def test_strings_in_npy_are_a_vocabulary(write):
    words = write("words.npy", npy_bytes(np.array(WORDS)))
    table = open_table(write("a.npy", npy_bytes(VALUES)), vocab=words)
    assert list(table.vocab.tokens) == WORDS


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("descr", ["<U4", ">U9", "S"])
def test_npz_with_its_vocabulary(write, save, descr):
    words = np.array([word.encode() for word in WORDS] if descr == "S" else WORDS, descr)
    data = npz_bytes(save, vectors=VALUES, words=words, labels=np.array(["a", "b"]))
    table = open_table(write("a.npz", data))
    assert list(table.vocab.tokens) == WORDS
    assert same_bits(table.lookup(["王", "fig"]), VALUES[[4, 0]])


def test_npz_never_guesses_between_two_vocabularies(write):
    path = write("a.npz", npz_bytes(vectors=VALUES, words=WORDS, tags=WORDS[::-1]))
    with pytest.warns(EmbcliWarning, match="could be 'words' or 'tags'"):
        assert len(open_table(path).vocab) == 0


@pytest.mark.parametrize("words", [np.array(WORDS, object), {w: n for n, w in enumerate(WORDS)}])
def test_npz_with_a_pickled_vocabulary(write, words):
    path = write("a.npz", npz_bytes(vectors=VALUES, words=words))
    assert same_bits(open_table(path).lookup(["王"]), VALUES[[4]])


def test_a_member_that_unpacks_past_the_limit(write, monkeypatch):
    monkeypatch.setattr(unpacking, "_ANY_RATIO_BYTES", 1000)
    path = write("a.npz", npz_bytes(np.savez_compressed, vectors=np.zeros((9999, 9))))
    with pytest.raises(EmbcliError, match="limit on decompressed size"):
        open_table(path)


def test_zips_are_told_apart():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("glove.txt", "fig 1 2\n")
    other, arrays = MemoryBlob(buffer.getvalue(), "a"), npz_bytes(vectors=VALUES)
    assert zips.zip_format(MemoryBlob(arrays, "a")) == "npz"
    assert zips.is_table_container(MemoryBlob(arrays, "a"))
    assert not zips.is_table_container(other)
    assert not zips.is_table_container(MemoryBlob(b"fig 1 2\n", "a"))
    with pytest.raises(EmbcliError, match="neither a torch checkpoint nor"):
        zips.zip_format(other)
    with pytest.raises(EmbcliError, match="cut short"):
        zips.zip_format(MemoryBlob(arrays[:-30], "a"))


@pytest.mark.parametrize(
    ("stored", "written"),
    [("float16", "float16"), ("float64", "float64"), ("bfloat16", "float32")],
)
def test_numpy_reads_what_is_written(tmp_path, stored, written):
    table = open_table(save_table(tmp_path / "in", VALUES, list("abcde")), dtype=stored)
    with writing(force=False) as outputs:
        npy.write(table, tmp_path / "out.npy", outputs)
    array = np.load(tmp_path / "out.npy")
    assert array.dtype == written
    assert same_bits(table.matrix.to_array(), array)
    assert list(open_table(outputs.paths[0], vocab=outputs.paths[1]).vocab.tokens) == list("abcde")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("npy", npy_bytes(np.asfortranarray(VALUES))),
        ("npy", npy_bytes(np.array(WORDS), (2, 0))),
        ("npz", npz_bytes(vectors=VALUES, words=WORDS)),
        ("npz", npz_bytes(np.savez_compressed, vectors=VALUES, words=WORDS)),
    ],
    ids=["values", "strings", "stored", "compressed"],
)
def test_damage_gives_only_errors_of_our_own(name, data):
    assert cuts_accepted(data, name) == []
    assert mutations_refused(data, name) > 20


def test_a_lookup_imports_no_framework(write):
    modules = imported_by("lookup", write("a.npy", npy_bytes(VALUES)), 1)
    assert "numpy" in modules
    assert not modules & {"torch", "transformers", "pyarrow"}
