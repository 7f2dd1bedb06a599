"""Files that Keras 2 and 3 wrote, against what their own layers returned."""

import json
import shutil
import struct
import sys
import zipfile

import h5py
import numpy as np
import pytest

import embcli
from tests.formats import damage
from tests.formats.frameworks.files import KERAS_FILES, zipped
from tests.support import run, same_bits

EXPECTED = json.loads((KERAS_FILES / "expected.json").read_text(encoding="utf-8"))
TABLE = "layers/embedding/vars/0"
# Where a file has several tables, the name of each that is not chosen by default.
NAMES = {
    "user": "user/embeddings",
    "item": "item/embeddings",
    "position": "position",
}
# Keras 3's old format keeps only the names that it made up for the layers inside a layer.
UNNAMED = {"token": "embedding_2/embeddings", "position": "embedding_3/embeddings"}


@pytest.mark.parametrize("name", [name for name in EXPECTED if "int8" not in name])
def test_values_padding_and_tokens_are_those_of_keras(name):
    for key, facts in EXPECTED[name].items():
        tensor = (UNNAMED if name == "3-custom.h5" else NAMES).get(key)
        table = embcli.open_table(KERAS_FILES / name, tensor=tensor)
        assert same_bits(table.matrix.to_array(), np.float32(facts["rows"]))
        # A file of weights alone does not say whether the layer masks.
        assert table.padding_idx == (0 if facts["mask_zero"] and "weights" not in name else None)
        assert list(table.vocab.tokens) == facts.get("tokens", [])


@pytest.mark.parametrize("name", ["2-ids.h5", "3-ids.h5", "2-ids.weights.h5", "3-text.keras"])
def test_the_optimisers_state_is_passed_over(name):
    shapes = [tensor.shape for tensor in embcli.open_source(KERAS_FILES / name).tensors.values()]
    assert sorted(shapes)[:2] == [(1,), (3, 1)]
    assert len(shapes) == 3


def test_asking_for_the_head_says_why_there_is_none():
    run("lookup", KERAS_FILES / "3-text.keras", 0, "--tensor", "head").fails("does not mark one")


def test_text_with_an_unknown_word():
    result = run("lookup", KERAS_FILES / "3-text.keras", "--text", "the dog 猫", "--format", "json")
    assert [row["id"] for row in result.json()] == [2, 1, 5]


def test_text_is_standardised_as_the_layer_does_it():
    for more in ([], ["--lowercase"]):
        text = ["--text", "T'HE\t猫!", *more, "--format", "json"]
        assert [row["id"] for row in run("lookup", KERAS_FILES / "3-text.keras", *text).json()] == [
            2,
            5,
        ]


def test_two_tables_call_for_a_choice():
    run("lookup", KERAS_FILES / "3-two.keras", 0).fails("user/embeddings", "item/embeddings")


def test_a_table_is_never_given_the_tokens_of_another():
    result = run("lookup", KERAS_FILES / "3-nested.keras", "fig", "--tensor", "tags/embeddings")
    result.fails("has no vocabulary")


def test_a_quantised_table_is_refused():
    run("lookup", KERAS_FILES / "3-int8.keras", 0).fails("is quantised", "int8 codes")


def members_of(name):
    with zipfile.ZipFile(KERAS_FILES / name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def test_a_table_of_categories_is_not_preferred_to_one_of_ids(write):
    members = members_of("3-nested.keras")
    members["config.json"] = members["config.json"].replace(b"TextVectorization", b"StringLookup")
    run("lookup", write("m.keras", zipped(members)), 0).fails("tags/embeddings", "words/embeddings")


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda text: text.replace(b"\nmat", b""), "not as many as its configuration says"),
        (lambda text: text.replace(b"mat", b"m\nat"), "9 tokens for 8 rows"),
        (lambda text: text.replace(b"\n", b"\r\n"), None),
    ],
)
def test_a_vocabulary_is_used_only_if_it_fits(write, change, fault):
    members = members_of("3-text.keras")
    members |= {name: change(data) for name, data in members.items() if name.endswith(".txt")}
    result = run("show-table", write("m.keras", zipped(members)))
    assert result.tsv()[3][1] == ("" if fault else "the")
    assert fault in result.err if fault else not result.err


def test_a_path_in_the_configuration_is_not_opened(write):
    members, path = members_of("3-nested.keras"), json.dumps(str(write("v.txt", "a\nb\nc")))
    members["config.json"] = members["config.json"].replace(b'["fig", "yam", "oat"]', path.encode())
    result = run("show-table", write("m.keras", zipped(members)))
    assert [row[1] for row in result.tsv()[1:]] == [""] * 5
    assert "are not in the file" in result.err


@pytest.mark.parametrize("kind", ["link", "group link", "storage", "virtual", "compressed"])
def test_values_that_are_not_plainly_in_the_file_are_refused(tmp_path, kind):
    other = str(shutil.copy(KERAS_FILES / "3-ids.weights.h5", tmp_path / "other.h5"))
    with h5py.File(path := tmp_path / "m.h5", "w") as root:
        if kind == "link":
            root[TABLE] = h5py.ExternalLink(other, TABLE)
        elif kind == "group link":
            root["layers"] = h5py.ExternalLink(other, "layers")
        elif kind == "storage":
            root.create_dataset(TABLE, (6, 3), "f4", external=[(other, 0, 72)])
        elif kind == "virtual":
            layout = h5py.VirtualLayout((6, 3), "f4")
            layout[:] = h5py.VirtualSource(other, TABLE, (6, 3))
            root.create_virtual_dataset(TABLE, layout)
        else:
            root.create_dataset(TABLE, data=np.ones((6, 3)), compression="gzip")
    run("lookup", path, 0).fails("compressed" if kind == "compressed" else "in another file")


def test_big_endian_values_and_a_group_that_holds_itself(tmp_path):
    with h5py.File(path := tmp_path / "m.h5", "w") as root:
        root[TABLE], root["layers/again"] = np.arange(6, dtype=">f4").reshape(3, 2), root
    assert embcli.open_table(path).lookup(2).tolist() == [4, 5]


def test_another_programs_hdf5_file_is_named(tmp_path):
    with h5py.File(path := tmp_path / "m.h5", "w") as root:
        root["train"] = np.ones((3, 2))
    run("lookup", path, 0).fails("HDF5 file, but not a Keras model", "numpy.save")


def test_without_h5py(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    run("lookup", KERAS_FILES / "3-ids.h5", 0).fails("needs h5py", "install")


def test_cut_files_are_refused():
    data = (KERAS_FILES / "2-ids.h5").read_bytes()
    assert all(damage.is_refused(data[:size], "keras") for size in range(0, len(data), 499))


@pytest.mark.parametrize("size", [0, 2**64 - 16])
def test_a_heap_of_strings_that_would_make_hdf5_hang(write, size):
    data = bytearray((KERAS_FILES / "3-ids.h5").read_bytes())
    entry = data.index(b"GCOL") + 16
    data[entry : entry + 16] = struct.pack("<H6xQ", bool(size), size)
    run("lookup", write("m.h5", bytes(data)), 0).fails("its strings cannot be read")


def test_a_table_with_lora_weights_beside_it_is_refused(tmp_path):
    path = shutil.copy(KERAS_FILES / "3-ids.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        table = file["model_weights"].visit(lambda at: at if at.endswith("/embeddings") else None)
        file["model_weights"][table].parent["lora_embeddings_a"] = np.ones((3, 2))
    run("lookup", path, 1).fails("LoRA", ".keras")
