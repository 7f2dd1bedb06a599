"""Formats that are refused by name. Where the library is installed, the advice is run."""

import re

import faiss
import numpy as np
import pytest
import scipy.io

import embcli
from tests.support import run, same_bits
from tests.tiny_models import values, write_folder

TABLE = values(64, 8)


def follow_advice(path, kind, monkeypatch, **names):
    error = run("lookup", path, 0).fails(kind, "which embcli does not read").err
    monkeypatch.chdir(path.parent)
    names |= {"PATH": str(path), "numpy": np, "faiss": faiss, "scipy": scipy}
    exec(re.search("Export it in Python: (.*)", error)[1], names)
    return embcli.open_table("table.npy").matrix.to_array()


@pytest.mark.parametrize(
    "recipe",
    [
        *("Flat", "HNSW8", "HNSW8,SQ8", "SQ8", "SQfp16", "PQ4x4np", "PQ4x4fs", "LSHrt", "RaBitQ"),
        *("IVF2,Flat", "IVF2,SQ8", "IVF2,PQ4x4np", "IVF2,PQ4x4fs", "IVF2_HNSW8,Flat"),
        *("PCA8,Flat", "PCA8,IVF2,Flat", "SQ8,RFlat", "IDMap,Flat", "IDMap2,HNSW8"),
    ],
)
def test_faiss_indexes(tmp_path, monkeypatch, recipe):
    faiss.omp_set_num_threads(1)
    index, ids = faiss.index_factory(8, recipe), np.arange(64)
    index.train(TABLE)
    if recipe.startswith(("IDMap", "IVF")):
        index.add_with_ids(TABLE, ids := ids * 3 + 100)
    else:
        index.add(TABLE)
    faiss.write_index(index, str(path := tmp_path / "index"))
    exported = follow_advice(path, "FAISS index", monkeypatch, IDS=ids)
    is_compressed = re.search("PQ|LSH|RaBitQ", recipe)
    assert np.corrcoef(exported.ravel(), TABLE.ravel())[0, 1] > (0.5 if is_compressed else 0.999)


@pytest.mark.parametrize("recipe", ["BFlat", "BHNSW8", "BIVF2", "IDMap,BFlat"])
def test_binary_faiss_indexes(tmp_path, monkeypatch, recipe):
    index, bits = faiss.index_binary_factory(8, recipe), np.packbits(TABLE > 0, axis=1)
    index.train(bits)
    index.add_with_ids(bits, np.arange(64) + 9) if "IDMap" in recipe else index.add(bits)
    faiss.write_index_binary(index, str(path := tmp_path / "index"))
    assert same_bits(follow_advice(path, "binary FAISS index", monkeypatch), TABLE > 0)


def test_a_matlab_file(tmp_path, monkeypatch):
    scipy.io.savemat(path := tmp_path / "t.mat", {"table": TABLE})
    assert same_bits(follow_advice(path, "MATLAB", monkeypatch, NAME="table"), TABLE)


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("m.tflite", b"\x1c\0\0\0TFL3\x14\0", "TensorFlow Lite"),
        ("saved_model.pb", b"\x08\x01\x12\xf1\x40\n", "SavedModel"),
        ("graph.pb", b"\n\x30\n\x03ids\x12\x0bPlaceholder*\x0b\n\x05dtype\x12\x020\x03", "frozen"),
        ("c.index", bytes(40) + b"\x57\xfb\x80\x8b\x24\x75\x47\xdb", "TensorFlow checkpoint"),
        ("c.data-00000-of-00001", TABLE.tobytes(), "TensorFlow checkpoint"),
        ("state", b"\x81\xa3emb\xc7\x25\x01\x93\x92\x03\x02\xa7float32", "Flax"),
        ("index.bin", np.array([0, 9, 3, 172, 164, 132], "<u8").tobytes(), "hnswlib"),
        ("t.ann", b"\x01\0\0\0" + TABLE.tobytes(), "Annoy"),
    ],
)
def test_files_are_named(write, name, data, kind):
    run("lookup", write(name, data), 0).fails(kind, "numpy.save")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("saved_model.pb", "SavedModel"),
        ("ckpt-1.data-00000-of-00001", "TensorFlow checkpoint"),
        ("flax_model.msgpack", "Flax"),
        ("_CHECKPOINT_METADATA", "Orbax"),
        ("zarr.json", "Zarr"),
        ("_versions/1.manifest", "Lance"),
    ],
)
def test_folders_are_named(tmp_path, name, kind):
    run("lookup", write_folder(tmp_path / "f", {name: b"\0"}), 0).fails(kind, "numpy.save")


def test_text_that_begins_with_a_signature_is_text(write):
    for text in ("IxFI\nfig\n", "abcdTFL3\nfig\n", "fig\nLANC"):
        assert "fig" in embcli.open_table(write("v.ann", text))
