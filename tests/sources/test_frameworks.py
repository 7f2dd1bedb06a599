"""ONNX, Keras and spaCy in every place, with the files beside them, and at little cost."""

import onnx
import pytest

import embcli
from embcli.storage.blob import Blob, FileBlob
from tests.formats.frameworks import files
from tests.support import run, same_bits
from tests.tiny_models import as_json, model_files, values, word_tokenizer, write_folder

TOKENS = ["<pad>", "fig", "yam", "oat"]
TABLE = values(4, 3)
TOKENIZER = {"tokenizer.json": word_tokenizer(TOKENS)}
CONFIG = {"config.json": as_json({"model_type": "bert", "vocab_size": 4, "pad_token_id": 3})}
ONNX = files.onnx_lookup(TABLE).SerializeToString()


def external_onnx(folder, model):
    folder.mkdir()
    options = {"location": "model.onnx_data", "size_threshold": 0}
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, **options)
    return files.files_in(folder)


@pytest.mark.parametrize("keep", ["disk", "hub", "web"], indirect=True)
def test_every_format_opens_wherever_it_is_kept(keep, tmp_path):
    files.spacy_vocab(TABLE, TOKENS).to_disk(tmp_path / "vocab")
    members = files.keras_members(TABLE, TOKENS)
    folders = {
        "onnx": external_onnx(tmp_path / "onnx", files.onnx_lookup(TABLE)),
        "spacy/vocab": files.files_in(tmp_path / "vocab"),
        "keras": members,
    }
    kept = {f"{top}/{name}": data for top, each in folders.items() for name, data in each.items()}
    top = keep(kept | TOKENIZER | CONFIG | {"m.keras": files.zipped(members)})
    for part in ("", "/onnx", "/onnx/model.onnx", "/spacy", "/spacy/vocab/vectors", "/keras"):
        assert same_bits(embcli.open_table(top + part).lookup(["oat", "fig"]), TABLE[[3, 1]])
    assert same_bits(embcli.open_table(f"{top}/m.keras").lookup("yam"), TABLE[2])
    assert embcli.open_table(top).padding_idx == 3


@pytest.mark.parametrize("keep", ["hub", "hub cache"], indirect=True)
def test_a_cached_export_opens_offline(keep, request, monkeypatch):
    top = keep({"onnx/model.onnx": ONNX} | TOKENIZER | CONFIG)
    if "cache" not in request.node.callspec.params["keep"]:
        run("lookup", top, "fig").ok()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert same_bits(embcli.open_table(top).lookup("fig"), TABLE[1])


@pytest.mark.parametrize(
    ("name", "beside", "token", "is_noted"),
    [
        ("encoder.onnx", CONFIG, "fig", False),
        ("model.onnx", {}, "fig", True),
        ("other.onnx", {}, "", False),
        ("tf_model.h5", CONFIG, "fig", False),
        ("other.h5", CONFIG, "", False),
    ],
)
def test_whether_the_tokenizer_beside_a_file_is_used(tmp_path, name, beside, token, is_noted):
    data = ONNX if name.endswith("onnx") else files.keras_h5(TABLE)
    folder = write_folder(tmp_path / "m", {name: data} | TOKENIZER | beside)
    for source in (folder, folder / name):
        result = run("show-table", source)
        assert result.tsv()[2][1] == token
        assert ("using the vocabulary" in result.err) == is_noted


def test_a_models_own_weights_come_before_its_exports(tmp_path):
    kept = model_files(TABLE + 1) | {"onnx/model.onnx": ONNX, "flax_model.msgpack": b"\0"}
    folder = write_folder(tmp_path / "m", kept)
    assert same_bits(embcli.open_table(folder).lookup(1), TABLE[1] + 1)
    assert same_bits(embcli.open_table(folder / "onnx").lookup(1), TABLE[1])
    # These would otherwise act on the other weights in the folder.
    run("context", folder / "onnx", "fig", "a fig", "fig").fails("transformers cannot run")


def test_a_folder_with_several_exports_calls_for_a_choice(tmp_path):
    folder = write_folder(tmp_path / "m", {"onnx/encoder.onnx": ONNX, "onnx/decoder.onnx": ONNX})
    run("lookup", folder, 0).fails("several files of weights", "onnx/encoder.onnx")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Each source has a table of 8 MB. In the ONNX model it lies amid 20 more tensors."""
    folder, table = tmp_path_factory.mktemp("large"), values(2000, 1000)
    tokens = [f"w{row}" for row in range(2000)]
    tensors = {f"layer{n}": table[:50] for n in range(21)} | {"layer10": table}
    model = files.onnx_model([("Gather", "layer10 input_ids", "y")], tensors)
    onnx.save(model, folder / "whole.onnx")
    external_onnx(folder / "external", model)
    (folder / "m.h5").write_bytes(files.keras_h5(table))
    (folder / "m.keras").write_bytes(files.zipped(files.keras_members(table, tokens)))
    files.spacy_vocab(table, tokens).to_disk(folder / "vocab")
    return folder, table[1500]


@pytest.mark.parametrize("name", ["whole.onnx", "external", "m.h5", "m.keras", "vocab"])
def test_a_lookup_reads_headers_and_a_row(large, web, monkeypatch, name):
    (folder, row), sizes, fill = large, [], FileBlob.fill
    top = web.put(files.files_in(folder))
    assert same_bits(embcli.open_table(f"{top}/{name}").lookup(1500), row)
    assert web.sent < 400_000

    def counting(self, buffer, offset):
        sizes.append(len(buffer))
        fill(self, buffer, offset)

    monkeypatch.setattr(FileBlob, "fill", counting)
    monkeypatch.setattr(FileBlob, "gather", Blob.gather)  # So that it too goes through fill.
    assert same_bits(embcli.open_table(folder / name).lookup(1500), row)
    assert row.nbytes < sum(sizes) < 400_000
